"""Turns a configuration into objects, and starts a run. Only this package lists the methods."""
