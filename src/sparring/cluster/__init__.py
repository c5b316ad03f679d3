"""Rollout workers and learners on Ray, behind the interfaces of one process."""
