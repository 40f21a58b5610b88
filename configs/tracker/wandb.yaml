# Weights & Biases as well, with the `wandb` extra.
kind: wandb
