"""A conversation that keeps the exact token ids that the model wrote."""

from collections.abc import Sequence

from sparring.chat.calls import CallFormat, with_calls
from sparring.chat.compact import CompactFormat
from sparring.chat.template import ChatTemplate
from sparring.chat.tips import with_tips
from sparring.segments import Segment
from sparring.types import Call, Message, Tool


class History:
    """The messages of a conversation, with the tools and tips that its prompts show."""

    call_format: CallFormat = CompactFormat()

    def __init__(self, tools: Sequence[Tool]) -> None:
        self.messages: list[Message] = []
        self.segments: list[Segment] = []
        self._tools = tools
        self._tips: Sequence[str] = ()

    def add(self, message: Message) -> None:
        """Append what the user or a tool said."""
        self.messages.append(message)

    def add_logged(self, text: str, calls: Sequence[Call]) -> None:
        """Append a reply that carries no loss."""
        self.messages.append(Message("assistant", self._written(text, calls)))

    def offer(self, tools: Sequence[Tool]) -> None:
        """Replace the tools that later prompts list."""
        self._tools = tools

    def advise(self, tips: Sequence[str]) -> None:
        """Show these tips. They are no part of `messages`, which judges and users read."""
        self._tips = tips

    def _written(self, text: str, calls: Sequence[Call]) -> str:
        return with_calls(self.call_format, text, calls)


class Conversation(History):
    """Builds each reply's context from the last one, so sampled ids are never re-encoded.

    Where the template rewrites history (Qwen3 drops earlier reasoning), the next context is the
    template's own rendering, as it would be in deployment. Earlier segments keep theirs.
    """

    def __init__(self, template: ChatTemplate, tools: Sequence[Tool]) -> None:
        super().__init__(tools)
        self._template, self.call_format = template, template.call_format
        self._text = ""
        self._ids: tuple[int, ...] = ()

    def context(self) -> tuple[int, ...]:
        """The token ids that the next reply is written after."""
        text = self._template.render(with_tips(self.messages, self._tips), self._tools)
        if text.startswith(self._text):
            self._ids += self._template.encode(text[len(self._text) :])
        else:
            self._ids = self._template.encode(text)
        self._text = text
        return self._ids

    def add_reply(self, segment: Segment) -> str:
        """Append a reply written after `context()`, and return its text."""
        template = self._template
        text, ended = template.read(segment.completion)
        message = Message("assistant", text)
        self.messages.append(message)
        self.segments.append(segment)
        self._ids += segment.completion
        self._text += template.escape(message)
        if ended:
            self._text += template.decode([template.end_of_turn])
        return message.content

    def write_reply(self, text: str) -> None:
        """Append a reply that was not sampled, as the model would have to write it."""
        template = self._template
        ids = template.encode(template.escape(Message("assistant", text)))
        self.add_reply(Segment(self.context(), (*ids, template.end_of_turn)))
