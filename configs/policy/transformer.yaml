# A Hugging Face model reads the task and the replies too. It needs the `encoder` extra; see docs/gpu.md.
kind: transformer
