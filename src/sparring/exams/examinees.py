"""Puts questions to a model, here or behind a URL, in its own way of calling tools."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import ValidationError

from sparring.addresses import is_url
from sparring.chat.calls import MalformedCall, read_calls, without_reasoning
from sparring.chat.openai_format import ToolCall, as_entry, as_message
from sparring.chat.tips import with_tips
from sparring.engine.allocator import reused_memory
from sparring.engine.requests import Request, Sampler
from sparring.errors import InputError
from sparring.exams.question import Answer, Question
from sparring.remote.client import NoReply, PromptTooLong, RemoteModel
from sparring.remote.settings import Endpoint
from sparring.rollout.loop import BackgroundLoop
from sparring.serving.deployment import Deployment, find_deployment
from sparring.training.config_files import read_config
from sparring.training.world import connect

# A run's own limits suit its own tasks.
_LIMITS = {"rollout.max_reply_tokens": 512, "rollout.max_context_tokens": 32_768}
Ask = Callable[[Sequence[Question]], list[Answer | NoReply]]


@dataclass(frozen=True)
class Examinee:
    """`facts` are what its answers depend on. All answers are greedy."""

    name: str
    facts: dict[str, Any]
    ask: Ask
    may_have_changed: bool = False  # while its facts stayed the same


@contextmanager
def open_examinee(
    source: str, overrides: Mapping[str, Any], note: Callable[[str], None]
) -> Iterator[Examinee]:
    """A run, a folder, a hub id or a URL. Weights are loaded only if a question is asked."""
    with BackgroundLoop() as loop, reused_memory():
        if is_url(source):
            yield _remote(source, overrides, loop)
        else:
            yield _local(find_deployment(source, _LIMITS | dict(overrides)), loop, note)


def _remote(url: str, overrides: Mapping[str, Any], loop: BackgroundLoop) -> Examinee:
    config = read_config({"model": url, "env": {"tasks": "unused"}}, overrides)
    model = connect(Endpoint(url=url, **dict(config.remote)), loop)

    async def ask(questions: Sequence[Question]) -> list[Answer | NoReply]:
        return await asyncio.gather(*(_ask_server(model, question) for question in questions))

    facts = {"model": url, "served": model.name, "max_tokens": config.remote.max_tokens}
    return Examinee(
        "-".join(filter(None, [model.name, model.fingerprint])),
        facts | {"fingerprint": model.fingerprint},
        lambda questions: loop.submit(ask(questions)).result(),
        may_have_changed=not model.fingerprint,
    )


async def _ask_server(model: RemoteModel, question: Question) -> Answer | NoReply:
    try:
        reply = await model.complete(list(map(as_entry, question.messages)), question.tools)
        calls = [ToolCall.model_validate(e).call for e in reply.message.get("tool_calls") or []]
    except PromptTooLong:
        return Answer(fault="context_length")
    except NoReply as failure:
        return failure
    except ValidationError:
        return Answer(fault="malformed")
    text = without_reasoning(reply.text)
    return Answer(text=text, fault="reply_length") if reply.cut else Answer(text=text, calls=calls)


def _local(deployment: Deployment, loop: BackgroundLoop, note: Callable[[str], None]) -> Examinee:
    template, load = deployment.template, cache(lambda: deployment.load(note))
    if deployment.is_game:
        raise InputError("this model plays a text game, and calls no tools. Name another.")

    def ask(questions: Sequence[Question]) -> list[Answer | NoReply]:
        sampler, tips = load()
        prompts = []
        for question in questions:
            messages = [as_message(one, template.call_format) for one in question.messages]
            advised = with_tips(messages, tips(messages, question.tools))
            prompts.append(template.encode(template.render(advised, question.tools)))
        futures = [loop.submit(_answer(deployment, sampler, prompt)) for prompt in prompts]
        sampler.serve(lambda: sum(not future.done() for future in futures))
        return [future.result() for future in futures]

    return Examinee(deployment.name, deployment.facts, ask)


async def _answer(deployment: Deployment, sampler: Sampler, prompt: tuple[int, ...]) -> Answer:
    template, limits = deployment.template, deployment.limits
    if (room := min(limits.max_reply_tokens, limits.max_context_tokens - len(prompt))) <= 0:
        return Answer(fault="context_length")
    segment = await sampler.sample(Request(prompt, room, 0.0, 0, template.stop_ids))
    written, ended = template.read(segment.completion)
    text = without_reasoning(written)
    if not ended:
        return Answer(text=text, fault="reply_length")
    try:
        return Answer(text=text, calls=read_calls(template.call_format, text))
    except MalformedCall:
        return Answer(text=text, fault="malformed")
