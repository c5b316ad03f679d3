"""Loads a configuration's model: on the engine here, on a cluster, or behind a URL."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparring.addresses import is_url
from sparring.cluster.plan import Cluster
from sparring.engine.allocator import reused_memory
from sparring.launch.registry import make_advisor
from sparring.prepare.language_models import connect
from sparring.prepare.models import weights_of
from sparring.prepare.setup import Setup, set_up
from sparring.prepare.task_set import TaskSet
from sparring.progress import Observer
from sparring.remote.settings import Endpoint
from sparring.rollout.runner import LocalRunner, RemoteRunner
from sparring.seeds import derive_seed
from sparring.training.model import LoadedModel, PlayableModel


def load_on_backend(
    setup: Setup,
    weights: str,
    observer: Observer,
    *,
    resuming: bool = False,
    cluster: Cluster | None = None,
) -> LoadedModel:
    """Load the weights here or on the cluster, and say how they are run."""
    from sparring.cluster.runner import ClusterRunner
    from sparring.engine.engine import Engine
    from sparring.engine.tuning import open_for_training

    settings, seed = setup.config.engine, derive_seed(setup.config.seed, "adapter")
    advisor = make_advisor(setup.config, weights, own_bank=resuming)
    parts = setup.episode_runner, setup.grader, setup.loop, setup.template
    if cluster:
        cluster.engine.load(weights, settings, seed, anew=not resuming)
        runner = ClusterRunner(*parts, cluster.engine.sampler)
        model = LoadedModel(setup, cluster.engine, runner, advisor)
    else:
        module = open_for_training(weights, settings, seed, anew=not resuming)
        engine = Engine(module, settings, observer.note)
        model = LoadedModel(setup, engine, LocalRunner(*parts, engine.sampler), advisor)
    observer.note(model.describe())
    return model


@contextmanager
def open_playable(task_set: TaskSet, observer: Observer) -> Iterator[PlayableModel]:
    """The configuration's model, be it a run, a hub id, a folder or a URL."""
    config, loop = task_set.config, task_set.loop
    if is_url(config.model):
        model = connect(Endpoint(url=config.model, **dict(config.remote)), loop)
        runner = RemoteRunner(task_set.episode_runner, task_set.grader, loop, model, config.chat)
        yield PlayableModel(config, runner, make_advisor(config, None))
        return
    setup = set_up(task_set, weights := weights_of(config.model))
    with reused_memory():
        yield load_on_backend(setup, weights, observer)
