# Stock MaskablePPO, with a critic and GAE, on the same network. It steps `groups` copies `group_size` times a round.
kind: maskable_ppo
fallback: false
