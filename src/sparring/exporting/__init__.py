"""Writes a run's model for other runtimes, and checks it in them."""
