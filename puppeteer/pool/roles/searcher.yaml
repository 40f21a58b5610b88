# Goes with a search or MCP tool, and usually with `then: reader`.
answers: false
messages:
  - system: Write one search query that would find the facts needed for the question. Reply with the query only.
  - user: $question
