# PPO over groups of whole episodes, starting from the tuned cascade.
{}
