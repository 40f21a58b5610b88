# Needs `reads: steps`, and goes with an MCP tool that fetches a page.
answers: false
messages:
  - system: Name the one web page that would help most with the problem. Reply with its address only.
  - user: |-
      Problem:
      $question

      Work so far:
      $steps
