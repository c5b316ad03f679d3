"""Models that only write text, such as judges: behind a URL, or frozen on this machine."""

import asyncio
from contextlib import ExitStack

from sparring.chat.settings import ChatSettings
from sparring.engine.batcher import Batcher
from sparring.engine.requests import Request
from sparring.engine.settings import EngineSettings
from sparring.llm import LanguageModel, LocalModel
from sparring.prepare.models import fitted_limits, load_frozen, load_template, weights_of
from sparring.remote.client import RemoteModel
from sparring.remote.settings import Endpoint, Helper
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.settings import RolloutSettings
from sparring.segments import Segment

_LIMITS = RolloutSettings(max_context_tokens=32_768)
_REPLY_TOKENS = 256


def connect(endpoint: Endpoint, loop: BackgroundLoop) -> RemoteModel:
    """Connect to a server and check that it answers. The connection is closed with the loop."""
    model = RemoteModel(endpoint)
    loop.at_exit(model.close)
    loop.submit(model.find()).result()
    return model


def open_language_model(
    settings: Helper, engine: EngineSettings, loop: BackgroundLoop
) -> LanguageModel:
    """A local one is loaded when it is first asked, and samples on a thread of its own."""
    if settings.url:
        return connect(settings.endpoint, loop)
    weights = weights_of(settings.model or "")
    frozen = _Frozen(weights, engine)
    loop.at_exit(frozen.close)
    template = load_template(weights, ChatSettings(thinking=False))[1]
    longest = fitted_limits(weights, _LIMITS).max_context_tokens
    return LocalModel(template, frozen.sample, longest, settings.max_tokens or _REPLY_TOKENS)


def for_a_helper(engine: EngineSettings) -> EngineSettings:
    """The run's hardware, without its adapter or quantisation."""
    hardware = engine.model_dump(include={"device", "precision", "memory_mb"})
    return EngineSettings(**hardware, tuning="full")


class _Frozen:
    def __init__(self, weights: str, engine: EngineSettings) -> None:
        self._weights, self._engine, self._stack = weights, for_a_helper(engine), ExitStack()
        self._loading: asyncio.Task[Batcher] | None = None

    async def sample(self, request: Request) -> Segment:
        self._loading = self._loading or asyncio.create_task(asyncio.to_thread(self._load))
        return await (await asyncio.shield(self._loading)).sample(request)

    async def close(self) -> None:
        self._stack.close()

    def _load(self) -> Batcher:
        sampler = load_frozen(self._weights, self._engine, lambda _: None).sampler
        return self._stack.enter_context(Batcher(sampler))
