"""PPO, the baseline that GRPO replaces."""
