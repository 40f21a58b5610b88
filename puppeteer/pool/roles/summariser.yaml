# Needs `reads: steps`.
answers: false
messages:
  - system: Summarise the work so far in a few lines. Say what is established, what is disputed and what is left to do.
  - user: |-
      Problem:
      $question

      Work so far:
      $steps
