"""A run's bank, as the page lists it."""

from typing import Any

from sparring.errors import InputError
from sparring.methods.skills.files import bank_of
from sparring.runs.folder import RunFolder


def describe_skills(run: RunFolder) -> list[dict[str, Any]]:
    """The skills that the run's result plays with, the most useful first."""
    final = run.checkpoints.final()
    try:
        kept = [skill for skill in (bank_of(final) if final else []) if skill.status == "kept"]
    except InputError:  # a slip in editing it, which whatever uses the bank explains
        return []
    return [
        skill.model_dump() | {"interval": skill.interval}
        for skill in sorted(kept, key=lambda skill: -skill.utility)
    ]
