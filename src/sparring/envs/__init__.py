"""Environments: the protocol, task files and the toolbox."""
