"""Rewards, as functions of a finished episode."""
