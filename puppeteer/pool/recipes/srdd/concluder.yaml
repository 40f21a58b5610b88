# Needs `reads: steps`.
- system: >-
    Put the best parts of the work so far together into the finished software. End with the whole program in one
    fenced Python block. It is a single file that uses only the standard library, and text in place of graphics. It
    has no placeholders, and when it is run with no input it shows its features and ends.
- user: |-
    Task:
    $question

    Work so far:
    $steps
