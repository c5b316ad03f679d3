"""The answers so far, kept as they come so that an evaluation can be continued."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparring.benchmarks.question import Answer, Question
from sparring.errors import InputError
from sparring.runs.files import append_json, parse_stamped, write_whole, writing


class AnswerFile:
    """A JSON Lines file: a heading that identifies the model, then an answer a line."""

    def __init__(self, path: Path, heading: Mapping[str, Any]) -> None:
        self.path, self._heading = path, dict(heading)
        self._answers: dict[str, Answer] = {}
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file in --out.")
        written = path.read_bytes() if path.exists() else b""
        self._is_begun = bool(written)
        if written:
            self._read(written)

    def answer_to(self, question: Question) -> Answer | None:
        """The stored answer, unless the question is new or its wording has changed."""
        return self._answers.get(_digest(question))

    def add(self, question: Question, answer: Answer) -> None:
        if not self._is_begun:
            with writing(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
            append_json(self.path, {"heading": self._heading})
            self._is_begun = True
        self._answers[digest := _digest(question)] = answer
        known = {"id": question.id, "digest": digest, "right": question.is_right(answer)}
        append_json(self.path, known | answer.model_dump())

    def _read(self, written: bytes) -> None:
        *lines, unfinished = written.split(b"\n")
        if not lines or not lines[0].startswith(b'{"format_version"'):
            raise InputError(f"{self.path} holds something else. Choose another --out.")
        first, *records = (parse_stamped(line, self.path) for line in lines)
        for key, value in self._heading.items():
            if (before := first.get("heading", {}).get(key)) != value:
                raise InputError(
                    f"{self.path} has answers with '{key}' at {before!r}, not {value!r}. "
                    "Choose another --out."
                )
        self._answers = {record["digest"]: Answer.model_validate(record) for record in records}
        if unfinished:
            write_whole(self.path, written.removesuffix(unfinished))


def _digest(question: Question) -> str:
    parts = [part.model_dump() for part in (*question.messages, *question.tools)]
    return hashlib.sha256(json.dumps([question.id, parts]).encode()).hexdigest()[:16]
