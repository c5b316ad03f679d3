"""Files that users bring: tasks, logs and preference pairs."""
