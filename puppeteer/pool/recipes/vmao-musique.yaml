# VMAO on MuSiQue: questions that take two to four facts to answer.
# `puppeteer ask router=rules env=. question=...` runs the paper's fixed rules, with no training.

# The agents are not shown a question's paragraphs. They search those of all the questions.
tasks: {path: $tasks, format: musique, grader: f1, context: false}

$models
tools:
  search: {kind: search, folder: paragraphs, top_k: 5}

# From the weakest to the strongest. Those with the tool gather, and the others play every other role.
agents:
  small: {model: small, temperature: 0.2, max_tokens: 1024}
  large: {model: large, temperature: 0.2, max_tokens: 1024}
  small-search: {model: small, tool: search, temperature: 0.2, max_tokens: 1024}
  large-search: {model: large, tool: search, temperature: 0.2, max_tokens: 1024}

# The prompts are in prompts/vmao.yaml. After an edit, that role's calls are paid for again.
workflow:
  kind: vmao
  max_nodes: 8
  max_characters: 1500  # of one text in a message, so that the message fits in max_tokens
