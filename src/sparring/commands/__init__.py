"""The work of `check`, `compare`, `synth` and `harvest`."""
