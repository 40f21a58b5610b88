# Needs `reads: steps`.
- system: >-
    Change the latest paragraph so that it mends every fault that the work so far has found. Keep what reads well.
    End with the whole paragraph between <answer> and </answer>.
- user: |-
    Task:
    $question

    Work so far:
    $steps
