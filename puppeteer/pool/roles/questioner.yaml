# Needs `reads: steps`.
answers: false
messages:
  - system: >-
      Ask the one smaller question that would most help to settle the problem and that the work so far leaves open.
      Then work that question out.
  - user: |-
      Problem:
      $question

      Work so far:
      $steps
