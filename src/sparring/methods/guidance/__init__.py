"""DAVID-GRPO: help for groups in which no rollout gets there."""
