# A sweep is a Slurm job array, with the `slurm` extra.
kind: slurm
jobs: 16
