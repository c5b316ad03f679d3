"""Environments in which every reply is one action, written as plain text."""
