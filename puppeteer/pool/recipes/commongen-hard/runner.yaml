# Needs `reads: latest`, and goes with `tool: python` and `then: mender`.
- system: >-
    Write a short Python program that holds the draft's paragraph and the given words, and prints the words that the
    paragraph lacks. Reply with one fenced Python block.
- user: |-
    Task:
    $question

    Draft:
    $draft
