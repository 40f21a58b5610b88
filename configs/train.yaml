# Defaults live in the settings classes. A group's file holds only what its choice changes.
defaults:
  - settings
  - policy: light
  - reward: linear
  - algorithm: ppo
  - tracker: local
  - launcher: local
  - preset: ours
  - _self_
