"""Tips for a server's requests."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache

from sparring.chat.tips import Query
from sparring.training.advisor import Advisor
from sparring.types import Message, Tool

Tips = Callable[[Sequence[Message], Sequence[Tool]], Sequence[str]]
_CONVERSATIONS_REMEMBERED = 512


def no_tips(messages: Sequence[Message], tools: Sequence[Tool]) -> Sequence[str]:
    return ()


def tips_from(advisor: Advisor, model_in_use: threading.Lock, *, has_opening: bool) -> Tips:
    """A function that finds a conversation's tips from how it began, and caches them.

    With `has_opening`, the task is the first message's last paragraph, after the scenery.
    """

    @lru_cache(_CONVERSATIONS_REMEMBERED)
    def seek(text: str, system: str | None, tools: tuple[str, ...]) -> Sequence[str]:
        query = Query(text, system, [Tool.model_validate_json(tool) for tool in tools])
        with model_in_use:
            return advisor.tips([query])[0]

    def tips(messages: Sequence[Message], tools: Sequence[Tool]) -> Sequence[str]:
        said = [message.content for message in messages if message.role == "user"]
        said = [text.rpartition("\n\n")[2] for text in said] if has_opening else said
        system = messages[0].content if said and messages[0].role == "system" else None
        return seek(said[0], system, tuple(t.model_dump_json() for t in tools)) if said else ()

    return tips
