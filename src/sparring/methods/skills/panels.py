"""The bank and its candidates, in the report."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sparring.errors import InputError
from sparring.methods.skills.files import bank_of
from sparring.methods.skills.skill import Skill
from sparring.reporting.panels import Chart, Panel, Series, Table, by_step
from sparring.runs.folder import RunFolder

_COLUMNS = ("Title", "When", "Do", "Utility", "Origin", "Uses")
_NOTE = (
    "The bank that the model plays with. Utility is the gain in progress that a skill gave when "
    "it was tested, with a 95% interval."
)


def skill_panels(run: RunFolder) -> Iterator[Panel]:
    """The candidates' utility and fate by step, and the skills that the result plays with."""

    def band(line: dict[str, Any]) -> tuple[float, float]:
        utility, reach = line["skills"]["utility"], 2 * line["skills"]["utility_error"]
        return utility - reach, utility + reach

    def fate(name: str) -> Series:
        return by_step(metrics, name, lambda line: line["skills"][name])

    metrics = run.metrics()
    if tested := [line for line in metrics if line["skills"]["tested"]]:
        series = by_step(tested, "", lambda line: line["skills"]["utility"], band)
        note = "Progress with a step's candidates less that without, with two standard errors."
        yield Chart("Utility of candidate skills", note, "lines", [series])
    fates = [one for one in map(fate, ("tested", "malformed", "quoting")) if any(one.y)]
    yield Chart("Candidate skills", "quoting: it gave an answer away.", "stack", fates)
    with suppress(InputError):  # a slip in editing it, which whatever uses the bank explains
        kept = [skill for skill in bank_of(run.checkpoints.final()) if skill.status == "kept"]
        kept.sort(key=lambda skill: -skill.utility)
        yield Table("Skills", _NOTE, _COLUMNS, list(map(_row, kept)))


def _row(skill: Skill) -> list[str]:
    low, high = skill.interval
    utility = f"{skill.utility:+.2f} ({low:+.2f} to {high:+.2f})" if skill.tasks else "untested"
    origin = f"{skill.writer}, step {skill.step}" if skill.step else skill.writer
    return [skill.title, skill.when, skill.principle, utility, origin, f"{skill.uses:,}"]
