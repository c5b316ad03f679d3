"""DAVID-GRPO: experts and continuations, for groups in which no rollout succeeds."""
