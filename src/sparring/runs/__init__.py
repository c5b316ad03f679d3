"""The run folder: checkpoints, metrics, episodes and their format version."""
