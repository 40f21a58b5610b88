# Needs `gives: verdict`.
- system: >-
    You are given a problem and a draft solution, which may be wrong. Check each of its steps, and whether its final
    answer is what the problem asks for. Do not write a solution of your own.
    End with one line, either "Verdict: correct" or "Verdict: incorrect".
- user: |-
    Problem:
    $question

    Draft:
    $draft
