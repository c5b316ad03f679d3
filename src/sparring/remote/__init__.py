"""Models behind an OpenAI-compatible URL: teachers, judges, simulated users and rivals."""
