"""OpenAI's Responses API, without stored responses."""

import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing

from sparring.errors import SparringError
from sparring.openai_api.exchange import Exchange, event
from sparring.openai_api.reply import Json, new_id
from sparring.openai_api.responses_request import as_chat_request

_ECHOED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
_Event = tuple[str, Json]


class ResponsesExchange(Exchange):
    id_prefix = "resp_"
    as_chat = staticmethod(as_chat_request)

    async def whole(self) -> Json:
        *_, (_, last) = [one async for one in self._events()]
        return dict(last["response"])

    async def events(self) -> AsyncIterator[str]:
        numbers = itertools.count()

        def sent(kind: str, data: Json) -> str:
            return event({"type": f"response.{kind}", "sequence_number": next(numbers)} | data)

        try:
            async with aclosing(self._events()) as events:
                async for one in events:
                    yield sent(*one)
        except SparringError as error:
            fault = {"code": "server_error", "message": str(error)}
            yield sent("failed", self._response("failed", [], error=fault))

    async def _events(self) -> AsyncGenerator[_Event]:
        for kind in ("created", "in_progress"):
            yield kind, self._response("in_progress", [])
        reply, text = self.reply, _TextItem()
        async with aclosing(reply.write()) as pieces:
            async for piece in pieces:
                for one in text.add(piece):
                    yield one
        entries = self.finish().get("tool_calls", [])
        status = "incomplete" if reply.cut else "completed"
        endings = [*text.end(reply.content, status)] if reply.content or not entries else []
        for index, entry in enumerate(entries, bool(endings)):
            endings += _call_events(index, entry)
        for one in endings:
            yield one
        output = [data["item"] for kind, data in endings if kind == "output_item.done"]
        details = {"reason": "max_output_tokens"} | self.cut_off if reply.cut else None
        yield status, self._response(status, output, incomplete_details=details, usage=self._usage)

    @property
    def _usage(self) -> Json:
        usage = self.usage
        return {
            "input_tokens": usage["prompt_tokens"],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": usage["total_tokens"],
        }

    def _response(self, status: str, output: list[Json], **more: object) -> Json:
        head = {"id": self.id, "object": "response", "created_at": self.created}
        echoed = _ECHOED | {k: self.body[k] for k in _ECHOED if self.body.get(k) is not None}
        state = {"model": self.model, "status": status, "output": output, "error": None}
        return {"response": head | echoed | state | more}


class _TextItem:
    """The events of the message, which is the first item if there is one."""

    def __init__(self) -> None:
        self._item = {"id": new_id("msg_"), "type": "message", "role": "assistant"}
        self._place = {"item_id": self._item["id"], "output_index": 0, "content_index": 0}
        self._has_begun = False

    def add(self, piece: str) -> Iterator[_Event]:
        yield from self._begin()
        yield "output_text.delta", self._place | {"delta": piece, "logprobs": []}

    def end(self, text: str, status: str) -> Iterator[_Event]:
        yield from self._begin()
        yield "output_text.done", self._place | {"text": text, "logprobs": []}
        yield "content_part.done", self._place | {"part": _part(text)}
        item = {**self._item, "status": status, "content": [_part(text)]}
        yield "output_item.done", {"output_index": 0, "item": item}

    def _begin(self) -> Iterator[_Event]:
        if not self._has_begun:
            self._has_begun = True
            item = {**self._item, "status": "in_progress", "content": []}
            yield "output_item.added", {"output_index": 0, "item": item}
            yield "content_part.added", self._place | {"part": _part("")}


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _call_events(index: int, entry: Json) -> list[_Event]:
    item = {"id": new_id("fc_"), "type": "function_call", "call_id": entry["id"]} | entry[
        "function"
    ]
    place, at = {"item_id": item["id"], "output_index": index}, {"output_index": index}
    return [
        ("output_item.added", at | {"item": item | {"arguments": "", "status": "in_progress"}}),
        ("function_call_arguments.delta", place | {"delta": item["arguments"]}),
        ("function_call_arguments.done", place | entry["function"]),
        ("output_item.done", at | {"item": item | {"status": "completed"}}),
    ]
