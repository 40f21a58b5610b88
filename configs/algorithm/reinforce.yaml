# The Puppeteer paper's recipe, for comparison: REINFORCE with no baseline, and one task per update.
# With one update per round the ratio is always 1, so PPO's loss gives exactly the REINFORCE gradient.
rounds: 20000
groups: 1
group_size: 1
epochs: 1
minibatches: 1
baseline: none
imitation: 0
entropy: 0
weight_decay: 0
learning_rate: 0.001
fallback: false
