# MAVEN on StrategyQA: yes-or-no questions whose steps are left unsaid.
# `puppeteer ask router=rules env=. question=...` runs the paper's fixed rules, with no training.

tasks: {path: $tasks, format: strategyqa, grader: yes_no}

$models
# From the weakest to the strongest. The researcher answers from memory, unless an agent has a search or MCP tool.
agents:
  small: {model: small, temperature: 0.4, max_tokens: 1024}
  large: {model: large, temperature: 0.4, max_tokens: 1024}

# The prompts are in prompts/maven.yaml. After an edit, that role's calls are paid for again.
workflow:
  kind: maven
  max_characters: 1500  # of one text in a message, so that the message fits in max_tokens
