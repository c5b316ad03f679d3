"""A fictional adviser's desk, with synthetic tasks, trajectories and preference pairs."""
