# Needs `reads: latest`, and goes with `tool: python` and `then: mender`.
- system: >-
    Copy the draft's program unchanged, and add a few lines that try its main features and print the results. It
    runs with no input and no network. Reply with one fenced Python block.
- user: |-
    Task:
    $question

    Draft:
    $draft
