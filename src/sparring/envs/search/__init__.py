"""Questions, answered by searching documents."""
