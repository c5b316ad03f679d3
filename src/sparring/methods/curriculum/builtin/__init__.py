"""The author that needs no model: it recombines the training tasks and draws new values."""
