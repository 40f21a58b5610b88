# `python`, the sandbox, needs no entry. The web and arXiv agents are off until you name an MCP server for each:
# remove the # from its tool and its agent, and fill in the server's command, its tool and that tool's argument.
# tools:
#   web: {kind: mcp, command: [YOUR-SEARCH-SERVER], tool: search, argument: query}
#   website: {kind: mcp, command: [YOUR-FETCH-SERVER], tool: fetch, argument: url}
#   arxiv: {kind: mcp, command: [YOUR-ARXIV-SERVER], tool: search_papers, argument: query}

# The roles of the Puppeteer paper, each on both models. Its terminator is the policy's action of stopping.
# A role is a file of prompts/. After an edit to a prompt or to these settings, that agent's calls are paid for again.
agents:
  small-planner: {model: small, role: planner, temperature: 0, max_tokens: 384}
  small-solver: {model: small, role: solver, temperature: 0, max_tokens: $max_tokens}
  small-python: {model: small, $python, temperature: 0, max_tokens: $max_tokens}
  small-critic: {model: small, role: critic, reads: latest, temperature: 0, max_tokens: $max_tokens}
  small-reflector: {model: small, role: reflector, reads: steps, temperature: 0, max_tokens: $max_tokens}
  small-questioner: {model: small, role: questioner, reads: steps, temperature: 0, max_tokens: 384}
  small-summariser: {model: small, role: summariser, reads: steps, temperature: 0, max_tokens: 384}
  small-modifier: {model: small, role: modifier, reads: steps, temperature: 0, max_tokens: $max_tokens}
  small-concluder: {model: small, role: concluder, reads: steps, temperature: 0, max_tokens: $max_tokens}
  large-planner: {model: large, role: planner, temperature: 0, max_tokens: 384}
  large-solver: {model: large, role: solver, temperature: 0, max_tokens: $max_tokens}
  large-python: {model: large, $python, temperature: 0, max_tokens: $max_tokens}
  large-critic: {model: large, role: critic, reads: latest, temperature: 0, max_tokens: $max_tokens}
  large-reflector: {model: large, role: reflector, reads: steps, temperature: 0, max_tokens: $max_tokens}
  large-questioner: {model: large, role: questioner, reads: steps, temperature: 0, max_tokens: 384}
  large-summariser: {model: large, role: summariser, reads: steps, temperature: 0, max_tokens: 384}
  large-modifier: {model: large, role: modifier, reads: steps, temperature: 0, max_tokens: $max_tokens}
  large-concluder: {model: large, role: concluder, reads: steps, temperature: 0, max_tokens: $max_tokens}
  # web: {model: small, role: searcher, tool: web, temperature: 0, max_tokens: 64}
  # website: {model: small, role: browser, reads: steps, tool: website, temperature: 0, max_tokens: 64}
  # arxiv: {model: small, role: searcher, tool: arxiv, temperature: 0, max_tokens: 64}

# Any agent may follow any other. That is far too many steps to record, so train with live=true.
workflow:
  max_steps: 4  # calls on each path
  depth: 3
