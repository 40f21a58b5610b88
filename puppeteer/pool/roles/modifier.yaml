# Needs `reads: steps`.
- system: >-
    Rewrite the latest solution so that it corrects every mistake that the work so far has found. Keep what is right.
    End with one line of the form "Answer: ...".
- user: |-
    Problem:
    $question

    Work so far:
    $steps
