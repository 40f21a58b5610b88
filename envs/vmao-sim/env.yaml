# A SIMULATION of VMAO. No language model is called, and its figures say nothing of any real model or task.
# puppeteer/models/simulation/vmao.py defines the world, and scripts/simulated_tasks.py writes the tasks.
tasks: {path: tasks.csv, grader: function, function: "grade.py:share_found"}

models:
  small: {kind: simulation, world: vmao, name: small, skill: 0.0, price: {input: 0.25, output: 1}}
  medium: {kind: simulation, world: vmao, name: medium, skill: 0.9, price: {input: 1, output: 4}}
  large: {kind: simulation, world: vmao, name: large, skill: 1.5, price: {input: 3, output: 12}}

agents:
  small: {model: small, max_tokens: 4096}
  medium: {model: medium, max_tokens: 4096}
  large: {model: large, max_tokens: 4096}

workflow: {kind: vmao}
