"""An episode as a short text, for a model to learn from."""

from sparring.types import Episode

_SPEAKERS = {"user": "User", "assistant": "Agent", "tool": "Result"}
_LINE_CHARACTERS = 240
_FIRST_LINES, _LAST_LINES = 4, 8


def transcript(episode: Episode) -> str:
    """What followed the user's first words. A long episode keeps its start and its end."""
    said = [message for message in episode.messages if message.role != "system"][1:]
    lines = [f"{_SPEAKERS[m.role]}: {clipped(m.content, _LINE_CHARACTERS)}" for m in said]
    if len(lines) > _FIRST_LINES + _LAST_LINES:
        lines[_FIRST_LINES:-_LAST_LINES] = ["..."]
    return "\n".join(lines)


def clipped(text: str, characters: int) -> str:
    """The text on one line, cut to a length."""
    line = " ".join(text.split())
    return line if len(line) <= characters else f"{line[:characters]}..."
