# Needs `reads: steps`.
- system: >-
    Put the best parts of the work so far together into one paragraph that has every given word. End with the whole
    paragraph between <answer> and </answer>.
- user: |-
    Task:
    $question

    Work so far:
    $steps
