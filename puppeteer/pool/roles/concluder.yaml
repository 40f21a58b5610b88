# Needs `reads: steps`.
- system: >-
    Decide the final answer from the work so far. Where the steps disagree, follow the soundest reasoning, not the
    majority. End with one line of the form "Answer: ...".
- user: |-
    Problem:
    $question

    Work so far:
    $steps
