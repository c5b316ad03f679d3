"""The app that serves a deployment."""

import asyncio
import time
from collections.abc import Callable

from fastapi import FastAPI, Request

from sparring.engine.batcher import Batcher
from sparring.openai_api.gate import Gate
from sparring.openai_api.protocol import ChatRequest, Refusal
from sparring.openai_api.reply import Json
from sparring.openai_api.routes import answering_app
from sparring.serving.advice import Tips, no_tips
from sparring.serving.deployment import Deployment
from sparring.serving.reply import SampledReply

MOST_OPEN_REQUESTS = 256


def make_app(
    deployment: Deployment,
    batcher: Batcher,
    gate: Gate,
    log: Callable[[Json], None],
    tips: Tips = no_tips,
) -> FastAPI:
    """Build the FastAPI app. `log` is called with each finished conversation."""

    async def begin(_: Request, request: ChatRequest) -> SampledReply:
        # On a thread, since a long prompt is slow to encode.
        parts = deployment.template, deployment.limits, tips, batcher
        reply = await asyncio.to_thread(SampledReply, request, *parts)
        if len(batcher) >= MOST_OPEN_REQUESTS:
            raise Refusal(429, f"{MOST_OPEN_REQUESTS} requests are open already. Try again.")
        return reply

    card = {"id": deployment.name, "created": int(time.time())}
    return answering_app(gate, card | {"fingerprint": deployment.fingerprint}, begin, log)
