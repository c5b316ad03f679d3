"""Question files: published sets as they come, a user's own table, or ordinary tasks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from sparring.data.records import Layout, Record
from sparring.data.tasks import json_lines, read_task, with_ids
from sparring.envs.search.corpus import Document, document_in
from sparring.envs.search.published import support_in
from sparring.envs.search.settings import SearchSettings
from sparring.envs.search.sources import MAX_DATA_MB, read_data, stamp
from sparring.errors import InputError, describe
from sparring.jsontext import json_or_text
from sparring.seeds import shuffled
from sparring.types import Task

UNASKED = "?"  # stands for a question that is yet to be written
_ANSWERS = ("answer", "answers", "answer_aliases", "possible_answers", "golden_answers")
_IDS = ("id", "_id", "question_id", "questionid")
_OWN = ("evidence", "answer_evidence", "calls", "reply", "kind", "squad_match")
# Read only beside a `prompt`: a published set may mean something else by them.
_OF_A_TASK = ("system", "rubric", "reply_has", "goal", "harvested", "format_version")
_SUPPORT = ("context", "supporting_facts", "paragraphs", "question_decomposition", "answerable")
# Only published sets have these, and their scores are defined by SQuAD's normaliser.
_PUBLISHED = {*_ANSWERS[2:], "supporting_facts", "question_decomposition"}
_COLUMNS = {"question", "prompt", "type", *_ANSWERS, *_IDS, *_OWN, *_OF_A_TASK, *_SUPPORT}
_IN_WORDS = {name.replace("_", gap): name for name in _COLUMNS for gap in " -"}
_LAYOUT = Layout(("question", "prompt", "answer"), ("calls",), "question,answer", MAX_DATA_MB)


@dataclass(frozen=True)
class Question:
    task: Task
    paragraphs: list[Document]


def read_questions(
    path: Path, settings: SearchSettings, *, asked: bool = True
) -> dict[str, Question]:
    """The file's questions by place. Unless `asked`, a record may have only its answer."""
    own_paragraphs = settings.paragraphs and not settings.url
    return _read(path, stamp(path), settings.questions, own_paragraphs, asked)


def format_questions(questions: Iterable[Question]) -> str:
    return json_lines(
        one.task.model_dump(mode="json", exclude_none=True)
        | ({"paragraphs": [p._asdict() for p in one.paragraphs]} if one.paragraphs else {})
        for one in questions
    )


@lru_cache(maxsize=8)
def _read(
    path: Path, _stamp: object, most: int | None, own_paragraphs: bool, asked: bool
) -> dict[str, Question]:
    records = list(_answerable(read_data(path, _COLUMNS | set(_IN_WORDS), _LAYOUT)))
    if not records:
        raise InputError(f"{path} has no questions. Give each a 'question' and an 'answer'.")
    found = {}
    for number in sorted(shuffled(range(len(records)), 0)[:most]):
        at, record = records[number]
        place = f"{path}, {at}"
        try:
            found[place] = _question(record, place, own_paragraphs, asked)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"{place}: its paragraphs or supporting facts are in no known layout "
                f"({describe(error):.80}). Use the file as it was published."
            ) from None
    tasks = with_ids({place: one.task for place, one in found.items()})
    return {
        place: Question(task, found[place].paragraphs if own_paragraphs else [])
        for place, task in tasks.items()
    }


def _answerable(records: list[Record]) -> Iterator[Record]:
    listed = records[0][1].get("data") if len(records) == 1 else None  # TriviaQA's own files
    if isinstance(listed, list) and all(isinstance(item, dict) for item in listed):
        lowered = ({key.lower(): value for key, value in item.items()} for item in listed)
        records = [(f"item {number}", item) for number, item in enumerate(lowered, 1)]
    return (record for record in records if record[1].get("answerable") is not False)


def _question(record: dict[str, Any], place: str, own_paragraphs: bool, asked: bool) -> Question:
    record = {_IN_WORDS.get(key, key): value for key, value in record.items()}
    listed = record.get("paragraphs", []) if "question_decomposition" not in record else []
    paragraphs = [document_in(one, place) for one in listed]
    if "turns" in record or "messages" in record:
        task = read_task({k: v for k, v in record.items() if k != "paragraphs"}, place)
        return Question(task, paragraphs)
    question = record.get("question") or record.get("prompt") or ("" if asked else UNASKED)
    answers = [one for key in _ANSWERS for one in _texts(record.get(key))]
    keys = (*_OWN, *_OF_A_TASK) if "prompt" in record else _OWN
    own = {key: record[key] for key in keys if key in record}
    checked = answers or "rubric" in own or "reply_has" in own
    for key, given in (("question", isinstance(question, str) and question), ("answer", checked)):
        if not given:
            raise InputError(f"{place}: there is no '{key}'. Add it.")
    support = support_in(record, question, answers, by_title=not own_paragraphs)
    is_published = bool(_PUBLISHED & record.keys()) or isinstance(record.get("answer"), dict)
    fields = {
        "prompt": question.strip(),
        "answer": list(dict.fromkeys(answers)) or None,
        "id": next((record[key] for key in _IDS if record.get(key) is not None), ""),
        "kind": record.get("type"),
        "evidence": support.evidence or None,
        "answer_evidence": support.answer_evidence or None,
        "squad_match": is_published or None,
    } | own
    for key in ("evidence", "answer_evidence"):
        if key in record:
            fields[key] = _texts(record[key], separator=";") or None
    return Question(read_task(fields, place), paragraphs or support.paragraphs)


def _texts(value: Any, separator: str | None = None) -> list[str]:
    """Read a text, a number, a list, a list written as JSON, or TriviaQA's value with aliases."""
    if isinstance(value, str) and value.startswith("["):
        value = json_or_text(value)
    if isinstance(value, dict):
        value = {key.lower(): item for key, item in value.items()}
        value = [value.get("value"), *value.get("aliases", [])]
    if isinstance(value, str) and separator:
        value = value.split(separator)
    items = value if isinstance(value, list) else [value]
    spelt = (("no", "yes")[item] if isinstance(item, bool) else item for item in items)
    texts = (str(one).strip() for one in spelt if isinstance(one, str | int | float))
    return list(filter(None, texts))
