import re


def share_found(question, answer, gold):
    """The share of the query's aspects that the answer gives the true value of. A hedge among values earns a share."""
    stated = {}
    for aspect, value in re.findall(r"(a\d+)=(\w+)", answer):
        stated.setdefault(aspect, set()).add(value)
    true = [finding.split("=") for finding in gold.split()]
    return sum(1 / len(stated[aspect]) for aspect, value in true if value in stated.get(aspect, ())) / len(true)
