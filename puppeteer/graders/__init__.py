"""Scoring. Only a grader ever sees a gold answer."""

from puppeteer.graders.grading import GRADERS, Grade, Grader, grade, load_grader

__all__ = ["GRADERS", "Grade", "Grader", "grade", "load_grader"]
