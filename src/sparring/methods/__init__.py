"""Published methods, each of which changes one thing about the loop."""
