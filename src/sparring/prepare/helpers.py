"""A second model that plays and writes: a server, or a local model that is never trained."""

from collections.abc import Callable

from sparring.addresses import secret
from sparring.chat.settings import ChatSettings
from sparring.prepare.language_models import connect, for_a_helper
from sparring.prepare.models import load_frozen, load_template, weights_of
from sparring.prepare.task_set import TaskSet
from sparring.remote.settings import Helper
from sparring.rollout.loop import BackgroundLoop
from sparring.rollout.runner import LocalRunner, RemoteRunner, RolloutRunner


def require_helper(settings: Helper, loop: BackgroundLoop | None = None) -> None:
    """Refuse a missing key, a model that cannot load and, given a `loop`, a silent server."""
    if settings.api_key_env:
        secret(settings.api_key_env)
    if not settings.url:
        load_template(weights_of(settings.model or ""), ChatSettings())
    elif loop:
        connect(settings.endpoint, loop)


def open_helper(tasks: TaskSet, settings: Helper, note: Callable[[str], None]) -> RolloutRunner:
    """A runner whose episodes get a verdict. Its server's connection closes with the loop."""
    config, shared = tasks.config, (tasks.episode_runner, tasks.grader.for_verdicts(), tasks.loop)
    if settings.url:
        return RemoteRunner(*shared, connect(settings.endpoint, tasks.loop), config.chat)
    weights = weights_of(settings.model or "")
    sampler = load_frozen(weights, for_a_helper(config.engine), note).sampler
    chat = ChatSettings(system=config.chat.system, history=config.chat.history)
    return LocalRunner(*shared, load_template(weights, chat)[1], sampler)
