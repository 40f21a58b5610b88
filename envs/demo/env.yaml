# Real outputs of three SmolLM2 models on generated questions; README.md has the recipe.
# The prompts and sampling settings are part of each call's key: edit them and the recording no longer applies.
tasks: {path: tasks.jsonl, grader: number}

models:
  tiny: {kind: transformers, name: HuggingFaceTB/SmolLM2-135M-Instruct, batch_size: 64, price: {parameters: 0.135}}
  small: {kind: transformers, name: HuggingFaceTB/SmolLM2-360M-Instruct, batch_size: 64, price: {parameters: 0.36}}
  large: {kind: transformers, name: HuggingFaceTB/SmolLM2-1.7B-Instruct, batch_size: 32, price: {parameters: 1.7}}

agents:
  tiny-guess: {model: tiny, role: guess, temperature: 0, max_tokens: 8, stop: ["\n"]}
  tiny-program: {model: tiny, role: program, tool: python, temperature: 0, max_tokens: 16, stop: ["\n", "="]}
  small-guess: {model: small, role: guess, temperature: 0, max_tokens: 8, stop: ["\n"]}
  small-program: {model: small, role: program, tool: python, temperature: 0, max_tokens: 16, stop: ["\n", "="]}
  small-check: {model: small, role: check, reads: latest, tool: python, temperature: 0, max_tokens: 16, stop: ["\n", "="]}
  large-program: {model: large, role: program, tool: python, temperature: 0, max_tokens: 16, stop: ["\n", "="]}
