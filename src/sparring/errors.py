"""The errors that Sparring raises on purpose."""

import difflib
from collections.abc import Iterable


class SparringError(Exception):
    """A failure that its message fully explains, so it is shown without a traceback."""


class InputError(SparringError):
    """Wrong input. The message names the place and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the choice nearest to a misspelt word, or else all of them."""
    known = sorted(choices)
    spellings = {choice.lower(): choice for choice in known}
    if nearest := difflib.get_close_matches(word.lower(), spellings, n=1):
        return f"Did you mean '{spellings[nearest[0]]}'?"
    return f"Choose from: {', '.join(known)}." if known else "Remove it."


def missing_extra(what: str, extra: str) -> InputError:
    """The error for a feature whose optional packages are not installed."""
    return InputError(
        f"{what} needs the '{extra}' extra. In a clone of Sparring, run: pip install '.[{extra}]'"
    )


def describe(error: BaseException) -> str:
    """An exception as one line."""
    while isinstance(error, BaseExceptionGroup):  # its own message only counts its members
        error = error.exceptions[0]
    message = " ".join(str(error).split())
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


class Lost(SparringError):
    """A process or a server has gone, so its work can be done again."""


class LearnerLost(Lost):
    """The weights since the last checkpoint went with it."""
