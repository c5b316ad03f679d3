"""New endings for a group's best rollout."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support.library import QUESTIONS, WHERE, searching, write
from support.playing import REFUND_TASK, REFUND_TURN, SOLUTION, Script, Shop, play, results

import sparring
from sparring.chat.settings import ChatSettings
from sparring.engine.engine import Engine
from sparring.engine.loading import load_model
from sparring.engine.settings import EngineSettings
from sparring.launch.registry import read_config
from sparring.methods.experts.continuation import best_prefix, blind_prefix, gains
from sparring.methods.experts.method import Continuations, with_better
from sparring.methods.experts.settings import ContinuationSettings
from sparring.objectives.advantages import advantages
from sparring.prepare.models import load_template
from sparring.prepare.task_set import build_task_set
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.runner import LocalRunner
from sparring.training.batch import Plan, Rollouts
from sparring.types import Conduct, Episode, Group, Origin, Task

pytestmark = pytest.mark.usefixtures("own_cache")
NEAR_MISS = [*searching("eels", "Tin Harbour", "fish", "Ivo Lund"), "Oslo"]


class Arena:
    def __init__(self, folder, model, loop):
        env = {
            "kind": "search",
            "tasks": write(folder / "q.jsonl", QUESTIONS),
            "search": {"hits": 1},
        }
        tables = {"reward": {"kind": "evidence"}, "rollout": {"max_replies_per_turn": 20}}
        task_set = build_task_set(read_config({"env": env} | tables, {}), loop)
        _, template = load_template(str(model), ChatSettings(format="compact"))
        self.script, self.task_set = Script(template), task_set
        self.runner = LocalRunner(
            task_set.episode_runner, task_set.grader, loop, template, self.script
        )
        self.attempt = RolloutRequest(task_set.splits["tasks"][0], 0, 1.0)

    def group(self, *scripts):
        self.script.replies = [reply for script in scripts for reply in script]
        return Group([self.runner.play([self.attempt])[0] for _ in scripts])

    def continued(self, group, replies, **settings):
        self.script.replies = list(replies)
        method = Continuations("continuation", ContinuationSettings(**settings), self.task_set)
        method.attach(SimpleNamespace(runner=self.runner), None, print)
        plan, played = Plan(1, [], 0, 1, 0, 0.0, None), Rollouts(self.attempt, group, group)
        method.rollout(plan, lambda _: [played], [])
        assert not self.script.replies
        return played.group, played.extras


@pytest.fixture
def arena(tmp_path, model_folder, loop):
    return Arena(tmp_path, model_folder, loop)


def test_the_cut_keeps_the_last_gain_and_its_share_of_the_budget(arena):
    group = arena.group(["Oslo"], NEAR_MISS)
    assert gains(group.episodes[1]) == [0, 0.5, 0.5, 0.5]
    _, [ending] = arena.continued(group, [*searching(*["Malmö"] * 9), "Oslo"])
    assert ending.segments[:2] == group.episodes[1].segments[:2]  # with their log-probabilities
    assert ending.messages[0].content == WHERE
    assert [text.startswith("Error") for text in results(ending)] == [False] * 10 + [True]
    assert best_prefix(arena.group([*searching("eels", "fish"), "Oslo"])) == []


def test_a_better_ending_replaces_the_worst():
    group = Group([Episode(REFUND_TASK, reward=reward) for reward in [0.25, 0, 0.5, 0, 0.25]])
    better = with_better(group, Episode(REFUND_TASK, reward=1))
    assert better.rewards == [0.25, 1, 0.5, 0, 0.25]
    expected = [-0.3956, 1.5825, 0.2638, -1.0550, -0.3956]
    assert advantages(better.rewards) == pytest.approx(expected, abs=1e-4)
    assert with_better(group, Episode(REFUND_TASK, reward=0.5)) is group


def test_the_whole_episode_is_scored_and_one_that_is_no_better_is_still_counted(arena):
    group = arena.group(NEAR_MISS, ["Oslo"])
    guided, extras = arena.continued(group, [*searching("Ola Brandt"), "Tromsø"])
    assert (guided.rewards, guided.episodes[1].origin) == ([0.25, 1], Origin.CONTINUATION)
    guided, extras = arena.continued(group, ["Rome", "Rome"], count=2)
    assert (guided, [episode.reward for episode in extras]) == (group, [0.25, 0.25])


def test_a_perfect_rollout_leaves_nothing_to_continue(arena):
    perfect = arena.group([*searching("Tin Harbour", "Ola Brandt"), "Tromsø"], ["Oslo"])
    assert arena.continued(perfect, []) == (perfect, [])
    guessed = arena.group(["Tromsø"], ["Oslo"])
    assert len(arena.continued(guessed, ["Oslo"])[1]) == 1


def test_blind_branches_start_anywhere_and_always_join(arena):
    group = arena.group(NEAR_MISS, ["Oslo"])
    assert {len(blind_prefix(group, seed)) for seed in range(60)} == {0, 1, 2, 3, 4}
    assert len(arena.continued(group, ["Rome"], blind=True)[0].episodes) == 3


def test_the_prefix_is_not_computed_again(arena, model_folder):
    prefix = best_prefix(arena.group(NEAR_MISS))
    sampler = Engine(load_model(str(model_folder)), EngineSettings(device="cpu")).sampler
    episode_runner = arena.runner.episode_runner
    limits = episode_runner.limits.model_copy(update={"max_reply_tokens": 4})
    runner = replace(
        arena.runner, sampler=sampler, episode_runner=replace(episode_runner, limits=limits)
    )
    [first] = runner.play([replace(arena.attempt, prefix=prefix)])
    before = sampler.tokens_computed
    runner.play([replace(arena.attempt, seed=1, prefix=prefix)])
    assert before >= len(first.segments[2].context) > 100
    assert sampler.tokens_computed - before <= 4


def test_outside_search_the_gain_is_matched_calls_and_passed_turns():
    find, refund, done = SOLUTION
    stray = '[find_order(customer="Bo")]'
    task = REFUND_TASK.model_copy(update={"turns": Task(turns=[REFUND_TURN] * 2).turns})
    cases = [
        ([stray, find, stray, done, find, refund, done], 2),  # the first turn fails
        ([find, refund, done, stray, done], 3),
        ([find, refund, done, find, stray, done], 4),
    ]
    for replies, kept in cases:
        episode = play(replies, task)
        assert best_prefix(Group([episode])) == episode.segments[:kept]
    episode.conduct = Conduct(violations=["tone"])
    assert best_prefix(Group([episode])) == []


def test_a_rollout_that_was_stopped_right_after_a_gain_is_cut_before_it():
    both = "[refund_order(order_id=41), refund_order(order_id=7)]"
    episode = play([SOLUTION[0], both], spare_calls=0)
    assert best_prefix(Group([episode])) == episode.segments[:1]


def test_continuations_are_stored_and_count_as_rollouts_but_not_in_the_scores(project):
    sparring.train(project, out=project.parent / "run", overrides={"continuation.count": 2})
    first = json.loads((project.parent / "run/metrics.jsonl").read_text().splitlines()[0])
    stored = sparring.read_episodes(project.parent / "run/episodes/step-000001.jsonl.gz")
    assert [e.origin for e in stored] == [Origin.BASE] * 4 + [Origin.CONTINUATION] * 2
    assert (first["rollouts"], first["continuations"]) == (6, 2)
    assert first["reward"] == pytest.approx(sum(e.reward for e in stored[:4]) / 4)


def test_an_environment_that_cannot_be_replayed_is_refused(project):
    class Live(sparring.Env):
        async def start(self):
            return []

        async def call(self, call):
            return sparring.Result("ok")

    overrides = {"continuation": True, "sft": False}
    assert sparring.check(project, tools=Shop, overrides=overrides)["tasks"] == 4
    with pytest.raises(sparring.InputError, match="continuation=false"):
        sparring.check(project, tools=Live, overrides=overrides)
