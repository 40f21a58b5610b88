# PPO over groups of whole episodes.
{}
