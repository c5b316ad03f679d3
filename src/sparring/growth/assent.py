"""Other words for "yes", so that the agent acts on what was agreed to and not on the wording.

A few logs show only a few ways to agree, and a model learns those by heart. The phrases here are
model-written.
"""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from sparring.growth.mentions import key_of
from sparring.growth.reading import Reading
from sparring.types import LogEntry

_OPENERS = ("", "", "Yes, ", "Yes. ", "Yeah, ", "Yep, ", "Sure, ", "OK, ", "Great, ", "Alright, ")
_APPROVALS = (
    *("sounds good", "that sounds great", "that works", "that works for me", "that's fine"),
    *("that would be great", "perfect", "that is perfect", "that suits me", "that will do"),
)
_CONFIRMATIONS = ("that's right", "that is correct", "correct", "go ahead", "please do", "exactly")
_YES = {"yes", "yeah", "yep", "yup", "sure", "ok", "okay", "alright", "right", "correct", "fine"}
_YES |= {"good", "great", "perfect", "works", "nice", "awesome", "wonderful", "excellent"}
_FILLERS = {
    "that",
    "this",
    "it",
    "s",
    "is",
    "will",
    "would",
    "be",
    "sounds",
    "sound",
    "seems",
    "me",
}
_FILLERS |= {"for", "to", "please", "just", "very", "pretty", "all", "do", "one"}
_SENTENCE = re.compile(r"[^.!?]+[.!?]*\s*")


def reword_assent(log: Sequence[LogEntry], rng: random.Random) -> list[LogEntry]:
    """The log with the user's sentences of mere agreement said in other ways."""
    reworded = list(log)
    for place, (entry, following) in enumerate(pairwise(log)):
        # Before there is a result or a call to agree to, "Sure." only begins an answer.
        is_offered = following.calls or any(one.role == "tool" for one in log[:place])
        if (
            entry.role == "user"
            and place
            and is_offered
            and (rest := _after_assent(entry.content)) is not None
        ):
            phrase = rng.choice(_APPROVALS + _CONFIRMATIONS * bool(following.calls))
            opener = rng.choice(_OPENERS)
            said = opener + (phrase if opener.endswith(", ") else phrase.capitalize())
            said = opener[:-2] if opener and following.calls and rng.random() < 0.2 else said
            text = f"{said}{rng.choice('..!')} {rest}".strip()
            reworded[place] = entry.model_copy(update={"content": text})
    return reworded


def side_questions(reading: Reading) -> Iterator[str]:
    """Questions about the thing at hand, which name no value and were answered without a call."""
    log, valued = reading.log, {place for slot in reading.slots for place, _ in slot.said}
    shown = min((n for n, entry in enumerate(log) if entry.role == "tool"), default=len(log))
    for place in range(shown, len(log) - 1):
        if log[place].role == "user" and place not in valued and not log[place + 1].calls:
            for sentence in map(str.strip, _SENTENCE.findall(log[place].content)):
                words = set(key_of(sentence))
                asks_for_more = words & {"other", "others", "another", "else", "more", "any"}
                if "?" in words and words & {"it", "they", "their", "the"} and not asks_for_more:
                    yield sentence


def with_side_question(
    log: Sequence[LogEntry], questions: Sequence[str], rng: random.Random
) -> list[LogEntry]:
    """Add a question to the agreement before the call that ends a log."""
    *before, said, call = log
    if not (questions and said.role == "user" and _after_assent(said.content) == ""):
        return list(log)
    return [
        *before,
        said.model_copy(update={"content": f"{said.content} {rng.choice(questions)}"}),
        call,
    ]


def _after_assent(text: str) -> str | None:
    """What follows the opening sentences of agreement, or None if there are none."""
    sentences = _SENTENCE.findall(text)
    agreeing = list(takewhile(_is_assent, sentences))
    return "".join(sentences[len(agreeing) :]) if agreeing else None


def _is_assent(sentence: str) -> bool:
    words = {word for word in key_of(sentence) if word.isalnum()}
    return bool(words & _YES) and words <= _YES | _FILLERS and "?" not in sentence
