"""The workflows: what an episode may do, and what the policy sees of it."""
