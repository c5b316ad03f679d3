"""Sampling and training on a token tree. Knows tokens, not tasks."""
