# Tasks, agents and a pipeline. `puppeteer check` finds mistakes and shows who plays which role.
# `puppeteer ask router=rules env=. question=...` runs the paper's fixed rules, with no training.

# A table (JSON Lines, CSV, Parquet) with `question` and `gold`. Replace the examples with your own.
# For open questions: {path: tasks.jsonl, grader: judge, judge: {model: local, rubric: $kind}}
tasks: {path: tasks.jsonl, grader: number}

# A price is {input, output, cached} per million tokens, {call} per call, or {parameters} in billions.
models:
  local:
    kind: openai  # any compatible server: vLLM, Ollama, llama.cpp, a hosted API
    base_url: $base_url
    name: $model
    price: {parameters: 1}
    concurrency: 8  # calls in flight; about what the server runs at once
    constrained: true  # false if the server refuses a JSON Schema in response_format
  # hosted: {kind: openai, base_url: "https://api.example.com/v1", name: their-model, api_key_env: MY_KEY, price: {input: 0.4, output: 1.6}}

# tools:
#   notes: {kind: search, folder: notes}

# From the weakest to the strongest. With more than one, the policy picks among them for each call.
agents:
  local: {model: local, temperature: 0.3, max_tokens: 1024}
  # hosted: {model: hosted, max_tokens: 2048}
  # searcher: {model: local, tool: notes, max_tokens: 1024}

# The prompts are in prompts/$kind.yaml. After an edit, that role's calls are paid for again.
workflow:
  kind: $kind
  max_tokens: 1000000  # per question
  $own
