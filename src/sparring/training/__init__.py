"""Wires the parts together: the configuration, the step and the stages."""
