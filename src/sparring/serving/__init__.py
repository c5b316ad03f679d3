"""A trained model at work: in the terminal, behind HTTP, or exported."""
