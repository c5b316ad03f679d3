"""Keeps text from models, tools and files from acting on the terminal."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with escape sequences and other control characters spelt out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
