"""PPO, its critic and its advantages."""
