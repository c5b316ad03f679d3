"""Any model as a player: a run, a hub id, a folder or a URL."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sparring.addresses import is_url
from sparring.engine.allocator import reused_memory
from sparring.envs.replay import ReadyTask
from sparring.evaluation.playing import play_tasks
from sparring.methods.skills.files import bank_of
from sparring.remote.settings import Endpoint
from sparring.rollout.player import Player, RemotePlayer
from sparring.training.adviser import Adviser
from sparring.training.models import weights_of
from sparring.training.observer import Observer
from sparring.training.setup import set_up
from sparring.training.world import World, connect
from sparring.types import Episode


@dataclass(frozen=True)
class Contender:
    """A player, the way to evaluate it, and the way to give tasks its skills."""

    player: Player
    evaluate: Callable[[Sequence[ReadyTask]], list[Episode]]
    advise: Callable[[Sequence[ReadyTask]], Sequence[ReadyTask]]


@contextmanager
def open_contender(world: World, observer: Observer) -> Iterator[Contender]:
    """The configuration's model, ready to play."""
    config = world.config
    if is_url(config.model):
        model = connect(Endpoint(url=config.model, **dict(config.remote)), world.loop)
        player = RemotePlayer(world.referee, world.grader, world.loop, model, config.chat)
        skills = config.skills
        adviser = Adviser(skills, bank_of("", skills.bank)) if skills and skills.bank else None
        advise = adviser.advise if adviser else list
        yield Contender(
            player,
            lambda tasks: play_tasks(player, advise(tasks), config.eval, config.seed),
            advise,
        )
        return
    setup = set_up(world, weights := weights_of(config.model))

    from sparring.training.agent import LoadedAgent

    with reused_memory():
        agent = LoadedAgent(setup, weights, observer)
        agent.introduce(observer)
        yield Contender(agent.player, agent.evaluate, agent.advise)
