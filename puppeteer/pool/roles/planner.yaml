# Writes a plan for agents with `reads: steps` to follow.
answers: false
messages:
  - system: Break the problem into a few numbered steps that someone else can follow. Do not solve it.
  - user: $question
