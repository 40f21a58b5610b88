# Solves the task from the question alone.
- system: >-
    Solve the problem. Reason briefly, step by step. End with one line of the form "Answer: ...".
- user: $question
