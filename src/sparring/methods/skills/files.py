"""Bank files, and the lessons from which the warm start teaches their format."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from sparring.data.records import Layout, read_records
from sparring.errors import InputError
from sparring.methods.skills.skill import Skill, Words
from sparring.validation import validate

BANK_FILE = "skills.json"  # beside a model's weights
BUILT_IN_LESSONS = Path(__file__).with_name("lessons.csv")
MOST_SKILLS = 10_000
_SKILLS = Layout(("principle",), ("written_for",), "title,when,principle", most_mb=32)
_LESSONS = Layout(("principle",), (), "prompt,attempt,title,when,principle", most_mb=32)


class Lesson(Words):
    """A task, the transcript of a failed attempt at it, and the skill to draw from that."""

    prompt: str = Field(min_length=1)
    attempt: str = Field(min_length=1)


def read_bank(path: Path) -> list[Skill]:
    """The file's skills, each with an id."""
    records = read_records(path, Skill.model_fields.keys(), _SKILLS)
    if len(records) > MOST_SKILLS:
        raise InputError(f"{path} has more than {MOST_SKILLS:,} skills. Use a part of it.")
    skills: dict[str, Skill] = {}
    for at, record in records:
        record.pop("interval", None)  # it is there for readers, and follows from the rest
        if (version := record.get("format_version", 1)) not in (1, "1"):
            raise InputError(f"{path} has format version {version}. Upgrade Sparring to read it.")
        record |= {"format_version": 1, "id": str(record.get("id") or "")}
        skill = validate(Skill, record, f"{path}, {at}")
        if (name := skill.id or skill.digest) in skills:
            raise InputError(f"{path}, {at}: it repeats an earlier skill or its id. Remove one.")
        skills[name] = skill.model_copy(update={"id": name})
    return list(skills.values())


def format_bank(skills: Iterable[Skill]) -> str:
    """Skills as the text of a bank file."""
    records = []
    for skill in skills:
        interval = [round(end, 3) for end in skill.interval] if skill.tasks else None
        first = skill.model_dump(include={*Words.model_fields, "id", "status", "utility"})
        records.append(first | {"interval": interval} | skill.model_dump())
    return json.dumps(records, indent=2, ensure_ascii=False) + "\n"


def bank_of(weights: str | Path | None, named: Path | None = None) -> list[Skill]:
    """The bank in the `named` file, or else the one that came with a model."""
    if named is None:
        return read_bank(own) if weights and (own := Path(weights, BANK_FILE)).is_file() else []
    if not (skills := read_bank(named)):
        raise InputError(f"{named} has no skills. Write some, or remove 'skills.bank'.")
    return skills


def read_lessons(path: Path) -> list[Lesson]:
    """The file's lessons."""
    if not (records := read_records(path, Lesson.model_fields.keys(), _LESSONS)):
        raise InputError(f"{path} has no lessons. Write one on each line.")
    return [validate(Lesson, record, f"{path}, {at}") for at, record in records]
