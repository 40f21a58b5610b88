# @package _global_
# The Puppeteer paper's training: REINFORCE, the log step cost and three parallel paths. Other settings go over it.
defaults:
  - override /reward: log
  - override /algorithm: reinforce
paths: 3
# With live=true: as many tasks as by default, in smaller rounds, so that the policy which plays them is never old.
online: {rounds: 200, groups: 8, group_size: 2, pace: 1.0}
