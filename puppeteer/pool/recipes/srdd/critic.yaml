# Needs `reads: latest`.
- system: >-
    Review the draft against the description. Name the features that it lacks and the faults in it, then mend them.
    End with the whole program in one fenced Python block. It is a single file that uses only the standard library,
    and text in place of graphics. It has no placeholders, and when it is run with no input it shows its features
    and ends.
- user: |-
    Task:
    $question

    Draft:
    $draft
