"""Changes to the course of a conversation. Their few phrases are model-written, in English.

Each takes a log that has been read, and returns a new one, or None where it does not apply.
"""

import random
import re
from collections import Counter
from collections.abc import Iterator

from sparring.growth.catalogue import Catalogue
from sparring.growth.mentions import Mention, key_of, kind_of
from sparring.growth.reading import Reading, Slot
from sparring.growth.redrawing import draw_changes, rewrite
from sparring.growth.unserved import DECLINES
from sparring.types import Call, Fault, LogEntry, Result

_CORRECTIONS = ("Sorry, make that {}.", "No, wait, I meant {}.", "Actually, {} instead.", "No, {}.")
_ERRORS = ("the service is unavailable", "the request timed out", "internal server error")
_APOLOGIES = (
    "Sorry, that did not go through. Shall I try again?",
    "There was an error. Try again?",
)
_RETRIES = ("Yes, please.", "Try once more.", "OK, go ahead.")
_PHRASE = re.compile(r",? (on|at|in|for|to|from) $")
Log = list[LogEntry]


def withhold(reading: Reading, catalogue: Catalogue, rng: random.Random) -> Log | None:
    """The user leaves out a required value, so the agent must ask before it calls."""
    log, options = list(reading.log), []
    for slot, place, mention in _given_values(reading):
        tool, name = slot.argument or ("", "")
        is_due = any(
            call.name == tool for entry in log[place + 1 : place + 2] for call in entry.calls
        )
        phrase = _PHRASE.search(log[place].content[: mention.start])
        # Only a phrase that ends a clause, and that no verb needs, can go without a trace.
        is_last = re.match(r"[.,?!]|$| (on|at|in|for|to|from) ", log[place].content[mention.end :])
        is_needed = phrase and re.search(
            r"(\wing|\bto \w+|leave|go|about)$", log[place].content[: phrase.start()]
        )
        is_due &= not any(name in call.arguments for e in log[:place] for call in e.calls)
        if is_due and phrase and is_last and not is_needed and (tool, name) in catalogue.required:
            options.append((place, phrase.start(), mention, name))
    if not options:
        return None
    place, start, mention, name = rng.choice(options)
    text = log[place].content
    answer = text[rng.choice([start, mention.start]) : mention.end].strip(", ")
    log[place : place + 1] = [
        _user(text[:start] + text[mention.end :]),
        _assistant(f"What is the {' '.join(key_of(name.replace('_', ' ')))}?"),
        _user(f"{answer[0].upper()}{answer[1:]}."),
    ]
    return log


def correct(reading: Reading, catalogue: Catalogue, rng: random.Random) -> Log | None:
    """The user says another value first, and then corrects it."""
    changes, given = draw_changes(reading, catalogue, rng), list(_given_values(reading))
    # With two of a kind in a message, it would be unclear which was meant.
    kinds = Counter((place, slot.kind) for slot, place, _ in given)
    options = [(s, at, m) for s, at, m in given if s in changes and kinds[at, s.kind] == 1]
    if not options:
        return None
    slot, place, mention = rng.choice(options)
    log, right = list(reading.log), reading.log[place].content[mention.start : mention.end]
    wrong = rewrite(reading, {slot: changes[slot]}, catalogue, rng)[place].content.rstrip()
    ending = "" if wrong.endswith((".", "?", "!")) else "."
    log[place] = _user(f"{wrong}{ending} {rng.choice(_CORRECTIONS).format(right.rstrip('.'))}")
    return log


def ask_the_unserved(reading: Reading, catalogue: Catalogue, rng: random.Random) -> Log | None:
    """The user first asks for something that no tool's description has a word of."""
    if not (foreign := catalogue.unserved):
        return None
    return [_user(rng.choice(foreign)), _assistant(rng.choice(DECLINES)), *reading.log]


def fail_once(reading: Reading, catalogue: Catalogue, rng: random.Random) -> Log | None:
    """A call fails. The agent says so, and repeats it only when asked, since it may write."""
    log = list(reading.log)
    places = [n for n, entry in enumerate(log[:-1]) if len(entry.calls) == 1 and entry.is_decision]
    if not places:
        return None
    place = rng.choice(places)
    error = LogEntry(
        role="tool", content=Result.error(Fault.TOOL_ERROR, f"{rng.choice(_ERRORS)}.").text
    )
    log[place:place] = [
        log[place],
        error,
        _assistant(rng.choice(_APOLOGIES)),
        _user(rng.choice(_RETRIES)),
    ]
    return log


def splice(opening: Reading, rest: Reading, catalogue: Catalogue, rng: random.Random) -> Log | None:
    """One conversation up to its first call, with the values of another, and then that other."""
    (place, own), (other_place, other) = map(_first_call, (opening, rest))
    if not (own and other) or (own.name, own.arguments.keys()) != (
        other.name,
        other.arguments.keys(),
    ):
        return None
    changes = {}
    for name, value in own.arguments.items():
        if value != (new := other.arguments[name]):
            slot = next(
                (
                    s
                    for s in opening.slots
                    if s.argument == (own.name, name) and s.value == str(value)
                ),
                None,
            )
            if not (slot and slot.is_free and slot.kind == kind_of(new)):
                return None
            changes[slot] = str(new)
    # What either user said early and used late would be lost, or be left over.
    for reading, end, call in ((opening, place, own), (rest, other_place, other)):
        used = set(map(str, call.arguments.values()))
        if any(s.first < end and s.argument and s.value not in used for s in reading.slots):
            return None
    return [*rewrite(opening, changes, catalogue, rng)[:place], *rest.log[other_place:]]


def _first_call(reading: Reading) -> tuple[int, Call | None]:
    place = next((n for n, entry in enumerate(reading.log) if entry.calls), 0)
    calls = reading.log[place].calls
    return place, calls[0] if len(calls) == 1 else None


def _given_values(reading: Reading) -> Iterator[tuple[Slot, int, Mention]]:
    """Each argument that a user brought in with one mention, and where that is."""
    for slot in reading.slots:
        first = [mention for place, mention in slot.said if place == slot.first]
        if (
            slot.argument
            and slot.is_free
            and len(first) == 1
            and reading.log[slot.first].role == "user"
        ):
            yield slot, slot.first, first[0]


def _user(text: str) -> LogEntry:
    return LogEntry(role="user", content=text)


def _assistant(text: str) -> LogEntry:
    return LogEntry(role="assistant", content=text)
