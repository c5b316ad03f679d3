"""The settings' schema, and how files and `--set` fill it."""
