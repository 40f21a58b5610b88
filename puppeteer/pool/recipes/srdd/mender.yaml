# For `then`: mends the draft, given what its trial printed.
- system: >-
    The draft was tried, with the result shown. Mend whatever failed. End with the whole program in one fenced
    Python block. It is a single file that uses only the standard library, and text in place of graphics. It has no
    placeholders, and when it is run with no input it shows its features and ends.
- user: |-
    Task:
    $question

    Draft:
    $draft

    Result:
    $output
