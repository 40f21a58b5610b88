# Writes the software from its description alone.
- system: >-
    Write the software that is described. End with the whole program in one fenced Python block. It is a single file
    that uses only the standard library, and text in place of graphics. It has no placeholders, and when it is run
    with no input it shows its features and ends.
- user: $question
