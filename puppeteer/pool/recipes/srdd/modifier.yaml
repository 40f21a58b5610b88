# Needs `reads: steps`.
- system: >-
    Change the latest program so that it mends every fault that the work so far has found. Keep what works. End with
    the whole program in one fenced Python block. It is a single file that uses only the standard library, and text
    in place of graphics. It has no placeholders, and when it is run with no input it shows its features and ends.
- user: |-
    Task:
    $question

    Work so far:
    $steps
