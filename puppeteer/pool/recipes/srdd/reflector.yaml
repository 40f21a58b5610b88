# Needs `reads: steps`.
- system: >-
    Look back over the work so far. Say which choice of design has held it back most, then write the software with a
    better one. End with the whole program in one fenced Python block. It is a single file that uses only the
    standard library, and text in place of graphics. It has no placeholders, and when it is run with no input it
    shows its features and ends.
- user: |-
    Task:
    $question

    Work so far:
    $steps
