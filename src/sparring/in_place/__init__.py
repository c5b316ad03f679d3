"""Episodes that the user's own agent plays, with the policy behind its base URL."""
