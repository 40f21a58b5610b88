# What a model is told of each kind of tool that it may call, unless env.yaml gives the tool a `description`.
python:
  argument: code
  description: >-
    Run a Python program and get what it prints. Each run starts afresh, and has no input and no network.
search:
  argument: query
  description: Search the documents by keywords, and get the passages that match best.
files:
  argument: path
  description: Read one of the documents. For a name that does not exist, you get the nearest names.
mcp:
  description: Call the tool $tool, and get its result.
