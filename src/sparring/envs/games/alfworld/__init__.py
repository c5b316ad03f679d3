"""ALFWorld: household tasks, on the real TextWorld engine."""
