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

from sparring.envs.search.corpus import Document, read_corpus
from sparring.envs.search.questions import Question, format_questions, read_questions
from sparring.envs.search.words import mentions, snippet, terms
from sparring.errors import InputError, SparringError
from sparring.methods.curriculum.scribe import Backbone, Budget, Scribe
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.traces import Rejected
from sparring.rewards.answers import YES_NO, answer_words
from sparring.rollout.loop import BackgroundLoop
from sparring.runs.files import write_whole
from sparring.runs.journal import ReplyCache
from sparring.seeds import derive_seed
from sparring.training.config import Config
from sparring.training.observer import Observer
from sparring.training.supply import open_backbone
from sparring.types import Task, Turn

_AT_ONCE = 16
_WORDS_SHOWN = 120  # of each document
_SETTING = (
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
    """Asks the authors in turn, and keeps count."""

    settings: CurriculumSettings
    seed: int
    backbones: Sequence[Backbone]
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
            backbone = self.backbones[(number + attempt) % len(self.backbones)]
            seed = derive_seed(self.seed, "silver", number, attempt)
            try:
                scribe = Scribe(backbone, self.budget, self.cache, seed)
                reply = await scribe.ask(_SETTING, prompt, _SCHEMA, [_EXAMPLE])
                return _checked(" ".join(reply["question"].split()), answers)
            except Rejected as rejection:
                self.rejected[rejection.reason] += 1
                self.trouble = str(rejection) if rejection.reason == "no_reply" else self.trouble
        return None


def write_questions(
    config: Config, loop: BackgroundLoop, out: Path, count: int | None, observer: Observer
) -> dict[str, Any]:
    """Try for `count` questions, or else for one of each training record."""
    started, settings = time.monotonic(), config.curriculum or CurriculumSettings()
    if not settings.authors:
        raise InputError("a model must write the questions. Name one in 'curriculum.authors'.")
    seeds = _supported(config)
    written: dict[tuple[str, ...], Question] = {}
    with ExitStack() as stack:
        authors = [open_backbone(a, config, loop, stack, observer.note) for a in settings.authors]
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
        finally:  # what a model has written is too dear to lose to Ctrl-C
            if written:
                write_whole(out, format_questions(list(written.values())).encode())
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


def _supported(config: Config) -> list[tuple[Question, list[Document]]]:
    """Each training record that has an answer and evidence, with that evidence's text."""
    search, path = config.env.search, config.env.files["tasks"]
    records = read_questions(path, search, asked=False)
    wanted = {name for one in records.values() for name in one.task.evidence or []}
    own = (paragraph for one in records.values() for paragraph in one.paragraphs)
    parts: dict[str, dict[str, Document]] = {}
    for document in itertools.chain(own, *map(read_corpus, search.corpus)):
        for name in wanted.intersection((document.id, document.title)):
            parts.setdefault(name, {})[document.text] = document
    seeds = []
    for place, one in records.items():
        if not (one.task.evidence and one.task.turns[0].answer):
            continue
        if missing := [name for name in one.task.evidence if name not in parts]:
            raise InputError(f"{place}: no document is '{missing[0]}'. Check 'env.search.corpus'.")
        titles = {name: next(iter(parts[name].values())).title for name in one.task.evidence}
        seeds.append(
            (one, [Document(n, title, "\n".join(parts[n])) for n, title in titles.items()])
        )
    if not seeds:
        raise InputError(f"no record in {path} has an 'answer' and 'evidence'. Add them.")
    return seeds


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
