"""The `[experts]` table."""

from sparring.validation import Checked


class ExpertSettings(Checked):
    """A task's reference solution joins a group whose rollouts it all beats."""
