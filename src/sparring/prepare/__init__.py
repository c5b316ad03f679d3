"""Builds and checks a configuration's tasks, before any weights are loaded."""
