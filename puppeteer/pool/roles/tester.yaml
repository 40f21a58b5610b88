# Needs `gives: verdict` and `tool: python`. It is not shown the draft, so that it cannot copy the draft's mistakes.
- system: >-
    Someone else is writing the Python code that the task below asks for. Write three to five assert statements that
    every right solution passes. They run right after the solution, so do not define or import what it defines.
    Reply with one code block.
- user: $question
