"""Questions answered by running the model: a probe, an evaluation, a comparison."""
