"""A run's bank, as the page lists it."""

from typing import Any

from sparring.errors import InputError
from sparring.methods.skills.files import kept_in
from sparring.runs.folder import RunFolder


def describe_skills(run: RunFolder) -> list[dict[str, Any]]:
    """The skills that the run's result plays with, the most useful first."""
    final = run.checkpoints.final()
    try:
        kept = kept_in(final) if final else []
    except InputError:  # a slip in editing it, which whatever uses the bank explains
        return []
    return [
        skill.model_dump() | {"interval": skill.interval}
        for skill in sorted(kept, key=lambda skill: -skill.utility)
    ]
