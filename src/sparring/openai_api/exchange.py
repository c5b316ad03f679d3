"""What the two APIs share: one request, its reply and its entry in the log."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from sparring.openai_api.reply import Json, Reply, new_id


def event(data: Json) -> str:
    """A server-sent event, named after its `type` if it has one."""
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


@dataclass
class Exchange(ABC):
    """Sends one reply, whole or as events. `chat` is the `body` as a chat completion request."""

    id_prefix: ClassVar[str]

    model: str
    body: Json
    chat: Json
    reply: Reply
    log: Callable[[Json], None]
    created: int = field(default_factory=lambda: int(time.time()))

    def __post_init__(self) -> None:
        self.id = new_id(self.id_prefix)

    @staticmethod
    @abstractmethod
    def as_chat(body: Any) -> Any:
        """This API's request as a chat completion request, which is yet to be checked."""

    @abstractmethod
    async def whole(self) -> Json: ...

    @abstractmethod
    def events(self) -> AsyncIterator[str]: ...

    @property
    def usage(self) -> Json:
        prompt, completion = self.reply.prompt_tokens, self.reply.completion_tokens
        counts = {"prompt_tokens": prompt, "completion_tokens": completion}
        return counts | {"total_tokens": prompt + completion}

    @property
    def cut_off(self) -> Json:
        """Neither API has a way to say that it was a call that ran out of tokens."""
        return {"cut_off": "tool_call"} if self.reply.cut_a_call else {}

    def finish(self) -> Json:
        """The assistant's message, after logging it."""
        reply, chat, message = self.reply, self.chat, self.reply.message
        head = {"id": self.id, "created": self.created, "model": self.model}
        conversation = {"messages": [*chat["messages"], message], "tools": chat.get("tools") or []}
        self.log(head | conversation | {"finish_reason": reply.finish_reason, "usage": self.usage})
        return message
