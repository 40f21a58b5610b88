# Needs `reads: steps`.
- system: >-
    Look back over the work so far. Say which assumption or method is most likely to have led it astray, then solve
    the problem in another way. End with one line of the form "Answer: ...".
- user: |-
    Problem:
    $question

    Work so far:
    $steps
