"""Puts questions to a model, here or behind a URL, in its own way of calling tools."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from sparring.addresses import is_url
from sparring.benchmarks.question import Answer, Question
from sparring.chat.calls import without_reasoning
from sparring.chat.openai_format import as_message
from sparring.chat.tips import with_tips
from sparring.engine.allocator import reused_memory
from sparring.errors import InputError
from sparring.launch.registry import read_config
from sparring.llm import LanguageModel, LocalModel, NoReply, Prompt, PromptTooLong
from sparring.prepare.language_models import connect
from sparring.remote.settings import Endpoint
from sparring.rollout.loop import BackgroundLoop
from sparring.serving.deployment import Deployment, find_deployment
from sparring.types import Tool

# A run's own limits suit its own tasks.
_LIMITS = {"rollout.max_reply_tokens": 512, "rollout.max_context_tokens": 32_768}
Ask = Callable[[Sequence[Question]], list[Answer | NoReply]]


@dataclass(frozen=True)
class BenchmarkModel:
    """A model that answers questions greedily. `facts` are what its answers depend on."""

    name: str
    facts: dict[str, Any]
    ask: Ask
    may_have_changed: bool = False  # while its facts stayed the same


@contextmanager
def open_model(
    source: str, overrides: Mapping[str, Any], note: Callable[[str], None]
) -> Iterator[BenchmarkModel]:
    """Open a run, a folder, a hub id or a URL. Weights load only if a question is asked."""
    with BackgroundLoop() as loop, reused_memory():
        if is_url(source):
            yield _remote(source, overrides, loop)
        else:
            yield _local(find_deployment(source, _LIMITS | dict(overrides)), loop, note)


def _remote(url: str, overrides: Mapping[str, Any], loop: BackgroundLoop) -> BenchmarkModel:
    config = read_config({"model": url, "env": {"tasks": "unused"}}, overrides)
    model = connect(Endpoint(url=url, **dict(config.remote)), loop)

    async def ask(questions: Sequence[Question]) -> list[Answer | NoReply]:
        return await asyncio.gather(*(_answer(model, q.messages, q.tools) for q in questions))

    facts = {"model": url, "served": model.name, "max_tokens": config.remote.max_tokens}
    return BenchmarkModel(
        "-".join(filter(None, [model.name, model.fingerprint])),
        facts | {"fingerprint": model.fingerprint},
        lambda questions: loop.submit(ask(questions)).result(),
        may_have_changed=not model.fingerprint,
    )


def _local(
    deployment: Deployment, loop: BackgroundLoop, note: Callable[[str], None]
) -> BenchmarkModel:
    template, load = deployment.template, cache(lambda: deployment.load(note))
    if deployment.writes_actions:
        raise InputError("this model plays a text game, and calls no tools. Name another.")

    def ask(questions: Sequence[Question]) -> list[Answer | NoReply]:
        sampler, tips = load()
        limits, prompts = deployment.limits, []
        model = LocalModel(
            template, sampler.sample, limits.max_context_tokens, limits.max_reply_tokens
        )
        for question in questions:
            messages = [as_message(one, template.call_format) for one in question.messages]
            prompts.append((with_tips(messages, tips(messages, question.tools)), question.tools))
        futures = [loop.submit(_answer(model, *prompt)) for prompt in prompts]
        sampler.serve(lambda: sum(not future.done() for future in futures))
        return [future.result() for future in futures]

    return BenchmarkModel(deployment.name, deployment.facts, ask)


async def _answer(
    model: LanguageModel, messages: Prompt, tools: Sequence[Tool]
) -> Answer | NoReply:
    try:
        reply = await model.reply(messages, tools)
    except PromptTooLong:
        return Answer(fault="context_length")
    except NoReply as failure:
        return failure
    text = without_reasoning(reply.text)
    if reply.cut or reply.calls is None:
        return Answer(text=text, fault="reply_length" if reply.cut else "malformed")
    return Answer(text=text, calls=reply.calls)
