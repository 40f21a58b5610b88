# Tasks, a pool of agents and a workflow. `puppeteer check` finds mistakes and says what recording will cost.

# A table (JSON Lines, CSV, Parquet) with `question` and `gold`. Replace the examples with your own.
# Graders: number, choice, yes_no, exact, literal, math, f1, coverage, code, judge, function.
tasks: {path: tasks.jsonl, grader: number}

# What can be called. A price is {input, output, cached} per million tokens, {call} per call,
# or {parameters} in billions for your own hardware. Prices can change after recording.
models:
  local:
    kind: openai  # any compatible server: vLLM, Ollama, llama.cpp, a hosted API
    base_url: $base_url
    name: $model
    price: {parameters: 1}
    concurrency: 8  # calls in flight; about what the server runs at once
  # hosted:
  #   kind: openai
  #   base_url: https://api.example.com/v1
  #   name: their-model
  #   api_key_env: MY_KEY  # the variable that holds the key, never the key itself
  #   price: {input: 0.4, output: 1.6}
  #   requests_per_minute: 500
  # launched: {kind: vllm, name: HuggingFaceTB/SmolLM2-1.7B-Instruct, price: {parameters: 1.7}}
  # in-process: {kind: transformers, name: HuggingFaceTB/SmolLM2-360M-Instruct, price: {parameters: 0.36}}

# `python`, a sandbox, needs no entry. No other tool can run without one.
# tools:
#   notes: {kind: search, folder: notes}

# A role is a file of prompts/. A prompt and its sampling settings are part of each call's key:
# after an edit, that agent's calls are paid for again.
agents:
  solver: {model: local, role: solver, temperature: 0, max_tokens: 256}
  programmer: {model: local, role: programmer, tool: python, temperature: 0, max_tokens: 256}
  critic: {model: local, role: critic, reads: latest, temperature: 0, max_tokens: 256}
  # sampler: {model: local, role: solver, temperature: 0.8, calls: 3, max_tokens: 256}
  # researcher: {model: local, role: searcher, tool: notes, then: reader, max_tokens: 256}
  # concluder: {model: local, role: concluder, reads: steps, max_tokens: 256}

workflow:
  max_steps: 6  # calls per question
  depth: 1  # how long a chain of agents reading one another is recorded

# With the `ray` extra, `record` and live training spread their calls over the Ray cluster that this machine is in.
# cluster: {address: auto}
