"""SAPO: skills that the agent writes from its failures, and keeps only if they help."""
