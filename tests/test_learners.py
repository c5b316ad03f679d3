"""Two learners in Ray's processes, against one engine."""

from types import SimpleNamespace

import pytest
import ray
import torch
from safetensors.torch import load_file

from sparring.cluster.dealing import deal_terms
from sparring.cluster.learners import Learners
from sparring.cluster.replicas import unsharded
from sparring.cluster.runtime import Runtime, connected
from sparring.config.cluster import ClusterSettings
from sparring.engine.engine import Engine
from sparring.engine.settings import EngineSettings
from sparring.engine.tuning import open_for_training
from sparring.objectives.dpo import dpo_terms
from sparring.objectives.grpo import grpo_terms
from sparring.objectives.settings import GrpoSettings
from sparring.segments import Segment
from sparring.types import Episode, Group

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("learners")]  # they share processes
SHARDS = pytest.mark.parametrize("shards", [1, 2], ids=["replicated", "sharded"])
TRUNK = tuple(range(10, 40))


def group(question, *rewards):
    episodes = [
        Episode(None, reward=reward, segments=[Segment((*TRUNK, question), (n,) * (1 + 9 * n))])
        for n, reward in enumerate(rewards)
    ]
    return Group(episodes)


UNEVEN = [group(1, 0, 1, 0.5), group(2, 1, 1), group(3, 1, 0), group(4, 0, 0.2, 1, 0, 1)]
# Rollouts that differ only in their last token have the same nodes, and go to one rank.
ONE_INFORMATIVE = [group(1, 1, 0), group(2, 1, 1)]
ONE_INFORMATIVE[0].episodes[1].segments = [Segment((*TRUNK, 1), (7,))]


@pytest.fixture(scope="module")
def learners(tmp_path_factory):
    settings = ClusterSettings(learners=2)
    with connected(settings):
        running = Learners(Runtime(settings, tmp_path_factory.mktemp("run"), "cpu", print))
        running._meet()
        yield running


@pytest.fixture
def both(learners, model_folder):
    """Opens the same model in the learners and in one engine."""

    def load(shards, source=model_folder, **changes):
        settings = EngineSettings(**{"device": "cpu", "precision": "fp32"} | changes)
        learners.ask("load", str(source), settings, 0, True, shards)
        return Engine(open_for_training(str(source), settings), settings)

    def on_each(work):
        return ray.get([actor._handle.__ray_call__.remote(work) for actor in learners.actors])

    def gradients():
        return on_each(
            lambda it: {n: unsharded(w.grad) for n, w in it.engine.learner.weights.items()}
        )

    def tell(*order):
        return learners.ask("tell_engine", *order)[0].result()

    return SimpleNamespace(load=load, on_each=on_each, gradients=gradients, tell=tell)


def terms(groups, average="token"):
    return grpo_terms(groups, GrpoSettings(average=average), 0.9)


def stored(folder):
    return {path.name: load_file(path) for path in folder.glob("*.safetensors")}


@SHARDS
@pytest.mark.parametrize("groups", [UNEVEN, ONE_INFORMATIVE], ids=["uneven", "one rank idle"])
@pytest.mark.parametrize(
    ("settings", "capacity"),
    [({}, 1000), ({}, 12), ({"path": "plain"}, 100), ({"tuning": "lora", "lora_alpha": 16}, 70)],
    ids=["whole", "recomputed", "plain", "lora"],
)
def test_two_learners_give_one_learners_gradient(
    learners, both, shards, groups, settings, capacity
):
    assert all(deal_terms(terms(groups), 2)) == (groups is UNEVEN)
    alone = both.load(shards, **settings)
    both.on_each(lambda it: setattr(it.engine.learner.scorer, "capacity", capacity))
    assert learners.backward(terms(groups)) == pytest.approx(
        alone.backward(terms(groups)), abs=1e-6
    )
    expected = {name: weight.grad for name, weight in alone.learner.weights.items()}
    assert any(gradient.any() for gradient in expected.values())
    torch.testing.assert_close(both.gradients(), [expected] * 2, atol=1e-6, rtol=1e-4)


def test_sharded_learners_hold_half_each_and_agree_in_bf16(learners, both):
    alone = both.load(2, precision="bf16")
    held = both.on_each(lambda it: sum(w.to_local().numel() for w in it.engine._model.parameters()))
    assert held == [alone.policy.model.num_parameters() // 2] * 2
    learners.backward(terms(UNEVEN)), alone.backward(terms(UNEVEN))
    found = torch.cat([gradient.flatten() for gradient in both.gradients()[0].values()])
    expected = torch.cat([weight.grad.flatten() for weight in alone.learner.weights.values()])
    assert torch.cosine_similarity(found, expected, 0) > 0.99


@SHARDS
@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_updates_references_and_checkpoints_are_one_learners(
    learners, both, tmp_path, shards, tuning
):
    alone = both.load(shards, tuning=tuning)
    alone.save(start := tmp_path / "start")
    own, shared = terms(UNEVEN), terms(UNEVEN)
    for _ in range(2):  # the second update needs what the losses saw in the first
        assert learners.backward(shared) == pytest.approx(alone.backward(own), abs=1e-4)
        assert both.tell("step", 1e-3, 0.1) == pytest.approx(alone.step(1e-3, 0.1), rel=1e-3)

    both.tell("save", saved := tmp_path / "two")
    alone.save(tmp_path / "one")
    torch.testing.assert_close(stored(saved), stored(tmp_path / "one"), atol=1e-4, rtol=1e-3)
    alone = both.load(3 - shards, saved, tuning=tuning)  # the other arrangement takes it up
    both.tell("load_optimizer", saved), alone.load_optimizer(saved)

    learners.ask("freeze", start)
    pairs = [[one.segments for one in group.episodes[:2]] for group in UNEVEN]
    reference = alone.frozen(start)
    own, expected = dpo_terms(pairs, lambda segments: reference(segments, 1.0), 0.1)
    shared, found = dpo_terms(pairs, lambda segments: learners.score(start, segments, 1.0), 0.1)
    learners.backward(shared), alone.backward(own)
    assert all(abs(pair.gains[1]) > 1e-3 for pair in expected)
    torch.testing.assert_close(
        [p.gains for p in found], [p.gains for p in expected], atol=1e-3, rtol=0
    )
    both.tell("step", 1e-3, 1.0), alone.step(1e-3, 1.0)
    both.tell("save", tmp_path / "two later"), alone.save(tmp_path / "one later")
    later = stored(tmp_path / "two later"), stored(tmp_path / "one later")
    torch.testing.assert_close(*later, atol=1e-4, rtol=1e-3)

    both.tell("load_weights", start)
    both.tell("save", tmp_path / "back")
    torch.testing.assert_close(stored(tmp_path / "back"), stored(start), atol=0, rtol=0)
