"""Ways to learn more from tasks that have an outcome but no reference."""
