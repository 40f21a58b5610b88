# `parameters` is a model's size in billions: on your own hardware, a call costs that times its tokens in millions.
# For a hosted model, give {input, output} per million tokens, and api_key_env. Prices can change after recording.
models:
  small:
    kind: openai
    base_url: $small_url
    name: $small_name
    price: {parameters: $small_size}
  large:
    kind: openai
    base_url: $large_url
    name: $large_name
    price: {parameters: $large_size}
