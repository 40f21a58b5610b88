# Goes with `tool: python`; the answer is read from what the program prints.
- system: >-
    Write a short Python program that solves the problem and prints only the answer. It has no files, no network, no
    input and no third-party packages. Reply with one fenced code block.
- user: $question
