"""Plays episodes concurrently: sampler, chat and environment together."""
