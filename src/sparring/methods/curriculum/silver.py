"""Silver evidence: a model writes the question for an answer and its supporting documents."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparring.config.schema import Config
from sparring.envs.search.corpus import Document
from sparring.envs.search.questions import Question, format_questions
from sparring.envs.search.words import mentions, snippet, terms
from sparring.errors import InputError, SparringError
from sparring.methods.curriculum.journal import ReplyCache
from sparring.methods.curriculum.json_client import AuthorModel, Budget, JsonClient
from sparring.methods.curriculum.queue import open_author
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.traces import Rejected
from sparring.progress import Observer
from sparring.rewards.answers import YES_NO, answer_words
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.files import write_whole
from sparring.seeds import derive_seed
from sparring.types import Task, Turn

_AT_ONCE = 16
_WORDS_SHOWN = 120  # of each document
_SYSTEM = (
    "You write quiz questions. Given documents and an answer, write one question with that answer. "
    "It must take every document to answer it. Never put the answer in the question."
)
_EXAMPLE = (
    "Tin Harbour: Tin Harbour is a 1954 film directed by Ola Brandt.\n"
    "Ola Brandt: Ola Brandt was a director, born in Tromsø.\nAnswer: Tromsø",
    {"question": "Where was the director of the film Tin Harbour born?"},
)
_SCHEMA = {
    "type": "object",
    "properties": {"question": {"type": "string", "maxLength": 400}},
    "required": ["question"],
    "additionalProperties": False,
}


@dataclass
class _Writer:
    """Asks the authors in turn for questions, and counts the rejections."""

    settings: CurriculumSettings
    seed: int
    authors: Sequence[AuthorModel]
    budget: Budget
    cache: ReplyCache
    rejected: Counter[str] = field(default_factory=Counter)
    trouble: str | None = None

    async def question(self, task: Task, support: Sequence[Document], number: int) -> str | None:
        answers = task.turns[0].answer or []
        topics = " ".join([answers[0], *(one.title for one in support)])
        lines = [f"{d.title}: {snippet(d.title, d.text, topics, _WORDS_SHOWN)}" for d in support]
        prompt = "\n".join([*lines, f"Answer: {answers[0]}"])
        for attempt in range(self.settings.attempts):
            author = self.authors[(number + attempt) % len(self.authors)]
            seed = derive_seed(self.seed, "silver", number, attempt)
            try:
                client = JsonClient(author, self.budget, self.cache, seed)
                reply = await client.ask(_SYSTEM, prompt, _SCHEMA, [_EXAMPLE])
                return _checked(" ".join(reply["question"].split()), answers)
            except Rejected as rejection:
                self.rejected[rejection.reason] += 1
                self.trouble = str(rejection) if rejection.reason == "no_reply" else self.trouble
        return None


def write_questions(
    config: Config,
    settings: CurriculumSettings,
    seeds: Sequence[tuple[Question, list[Document]]],
    loop: BackgroundLoop,
    out: Path,
    count: int | None,
    observer: Observer,
) -> dict[str, Any]:
    """Try for `count` questions, or else for one from each answer with its evidence."""
    started = time.monotonic()
    if not settings.authors:
        raise InputError("a model must write the questions. Name one in 'curriculum.authors'.")
    written: dict[tuple[str, ...], Question] = {}
    with ExitStack() as stack:
        authors = [open_author(a, config, loop, stack, observer.note) for a in settings.authors]
        cache = ReplyCache(out.with_name(f"{out.name}.replies"))
        writer = _Writer(settings, config.seed, authors, Budget(settings.token_budget), cache)
        orders = enumerate(itertools.islice(itertools.cycle(seeds), count or len(seeds)), 1)
        observer.begin("Writing questions")

        async def fill(batch: list[tuple[int, tuple[Question, list[Document]]]]) -> None:
            asking = (writer.question(one.task, support, n) for n, (one, support) in batch)
            for (number, (seed, _)), text in zip(batch, await asyncio.gather(*asking), strict=True):
                if text and tuple(terms(text)) in written:
                    writer.rejected["duplicate"] += 1
                elif text:
                    written[tuple(terms(text))] = _asked(seed, text, number)

        try:
            while batch := list(itertools.islice(orders, _AT_ONCE)):
                loop.submit(fill(batch)).result()
                observer.note(f"{len(written)} questions from {batch[-1][0]} orders")
        finally:  # keep what was paid for, even after Ctrl-C
            if written:
                write_whole(out, format_questions(written.values()).encode())
    if not written:
        reasons = ", ".join(f"{n} {reason}" for reason, n in writer.rejected.items())
        raise SparringError(f"no question passed: {writer.trouble or reasons}")
    return {
        "file": str(out),
        "seeds": len(seeds),
        "accepted": len(written),
        "attempts": len(written) + writer.rejected.total(),
        "passed": {"filter": len(written)},
        "rejected": dict(writer.rejected),
        "by_kind": {"silver": len(written)},
        "seconds": round(time.monotonic() - started, 1),
        "warnings": [f"An author failed: {writer.trouble}"] if writer.trouble else [],
    }


def _checked(question: str, answers: Sequence[str]) -> str:
    if len(terms(question)) < 3 or not question.endswith(("?", "\uff1f")):
        raise Rejected("not_a_question")
    if any(mentions(question, one) and answer_words(one) not in YES_NO for one in answers):
        raise Rejected("leaks_the_answer")
    if terms(question) == terms(_EXAMPLE[1]["question"]):
        raise Rejected("copies_the_example")
    return question


def _asked(seed: Question, question: str, number: int) -> Question:
    turns = [Turn(user=question, answer=seed.task.turns[0].answer)]
    changes = {"id": f"{seed.task.id}~{number}", "kind": "silver", "turns": turns}
    return Question(seed.task.model_copy(update=changes), seed.paragraphs)
