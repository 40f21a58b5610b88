# Needs `reads: steps`.
- system: >-
    Look back over the work so far. Say why its setting suits some of the words badly, then write the paragraph with
    a better one. End with the whole paragraph between <answer> and </answer>.
- user: |-
    Task:
    $question

    Work so far:
    $steps
