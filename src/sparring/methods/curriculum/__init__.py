"""RODS: a task pool that grows at the edge of the agent's ability."""
