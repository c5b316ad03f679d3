"""The `bfcl` environment against the benchmark's own data and checker."""

import asyncio
import importlib
import json
import random
import sys
from collections import Counter
from pathlib import Path

import pytest

import sparring
from sparring.chat.compact import write_call
from sparring.data.tasks import read_tasks
from sparring.envs.bfcl import wheel
from sparring.envs.bfcl.env import BfclEnv
from sparring.envs.bfcl.tasks import CATEGORIES, all_tasks, split_files
from sparring.envs.providers import provider_of
from sparring.envs.replay import prepare_task
from sparring.envs.session import open_session
from sparring.envs.settings import EnvSettings
from sparring.rewards.scoring import Grader
from sparring.rollout.episode import EpisodeRunner, RolloutRequest
from sparring.rollout.settings import RolloutSettings
from sparring.types import Call, Fault, Message

PUBLISHED_SPLIT = Path(__file__).parents[2] / "shared/data/bfcl"
REFEREE = EpisodeRunner(BfclEnv, RolloutSettings(), 30.0)
GRADER = Grader(verdict=provider_of(EnvSettings(kind="bfcl")).verdict)


@pytest.fixture(scope="module", autouse=True)
def downloaded():
    try:
        return wheel.wheel_path()
    except sparring.SparringError:
        pytest.skip("pip cannot download the bfcl-eval wheel here")


@pytest.fixture(scope="module")
def references():
    async def prepare():
        return [await prepare_task(BfclEnv, task, task.id, 30) for task in all_tasks().values()]

    return asyncio.run(prepare())


@pytest.fixture
def official(downloaded, monkeypatch):
    """The benchmark's verdict on calls. It evaluates their text, which this file wrote."""
    monkeypatch.syspath_prepend(downloaded)
    package = "bfcl_eval.eval_checker.multi_turn_eval"
    checker = importlib.import_module(f"{package}.multi_turn_checker").multi_turn_checker
    instances = vars(sys.modules[f"{package}.multi_turn_utils"])
    entries, truths = {}, {}
    for category in CATEGORIES:
        name = f"BFCL_v4_multi_turn_{category}"
        entries |= {entry["id"]: entry for entry in wheel.read_lines(name)}
        truths |= {a["id"]: a["ground_truth"] for a in wheel.read_lines(f"possible_answer/{name}")}

    def verdict(task, turns):
        steps = [[[write_call(call)] for call in calls] for calls in turns]
        valid = checker(steps, truths[task.id], entries[task.id], "", "m")["valid"]
        for name in [name for name in instances if name.endswith("_instance")]:
            del instances[name]
        return valid

    return verdict


class Scripted:
    """An agent that makes each turn's calls in one reply, and then answers."""

    def __init__(self, turns):
        self.messages, self.segments, self.offered = [], [], []
        self._replies = iter([reply for calls in turns for reply in [calls] * bool(calls) + [[]]])

    def add(self, message):
        self.messages.append(message)

    def advise(self, tips):
        pass

    def offer(self, tools):
        self.offered.append([tool.name for tool in tools])

    async def respond(self):
        self.add(Message("assistant", "Done."))
        return next(self._replies)


async def played(ready, turns, agent=None):
    episode = await REFEREE.play(RolloutRequest(ready, 0, 1.0), lambda _: agent or Scripted(turns))
    await GRADER.grade(episode)
    assert episode.error is None
    return episode


def solution(ready):
    return [list(turn.calls) for turn in ready.task.turns]


def mutated(ready, kind, rng):
    turns = solution(ready)
    every = [call for calls in turns for call in calls]
    calls = rng.choice([calls for calls in turns if calls])
    place = rng.randrange(len(calls))
    if kind == "dropped":
        del calls[place]
    elif kind == "reordered":  # within its turn, or into another
        moved = calls.pop(place)
        target = calls if calls and rng.random() < 0.7 else rng.choice(turns)
        target.insert(rng.randint(0, len(target)), moved)
    elif kind == "extra":
        bare = [Call(name=tool.name) for tool in ready.tools]
        target = rng.choice(turns)
        target.insert(rng.randint(0, len(target)), rng.choice(rng.choice([every, bare])))
    else:
        arguments = dict(calls[place].arguments)
        key = rng.choice([*arguments] or ["unknown"])
        old = arguments.get(key)
        near = old + 1 if type(old) in (int, float) else f"{old}x"
        others = [value for call in every for value in call.arguments.values()]
        arguments[key] = rng.choice([near, near, str(old).upper(), None, rng.choice(others or [0])])
        calls[place] = Call(name=calls[place].name, arguments=arguments)
    return turns


@pytest.mark.slow
def test_all_800_references_pass(references):
    async def play_all():
        return [await played(ready, solution(ready)) for ready in references]

    episodes = asyncio.run(play_all())
    assert Counter((e.task.kind, e.success, e.progress) for e in episodes) == {
        (category, True, 1.0): 200 for category in CATEGORIES
    }


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_verdicts_on_mutated_solutions_are_the_official_ones(references, official, stride):
    rng, kinds = random.Random(0), ["dropped", "reordered", "extra", "wrong argument"]
    cases = [(references[n % 800], kinds[(n + n // 800) % 4]) for n in range(0, 2000, stride)]
    scripts = [mutated(ready, kind, rng) for ready, kind in cases]

    async def play_all():
        return [
            await played(ready, turns) for (ready, _), turns in zip(cases, scripts, strict=True)
        ]

    episodes = asyncio.run(play_all())
    differing = [
        (episode.task.id, turns)
        for episode, turns in zip(episodes, scripts, strict=True)
        if episode.success != official(episode.task, turns)
    ]
    assert differing == []
    verdicts = Counter((kind, e.success) for (_, kind), e in zip(cases, episodes, strict=True))
    assert all(verdicts[kind, False] > 25 // stride for kind in kinds)
    assert min(verdicts["reordered", True], verdicts["extra", True]) > 100 // stride


def test_a_call_in_a_no_call_turn_costs_progress_but_not_the_official_pass(references):
    [ready] = [ready for ready in references if ready.task.id == "multi_turn_miss_func_1"]
    turns = solution(ready)
    turns[1].append(Call(name="pwd"))
    episode = asyncio.run(played(ready, turns, agent := Scripted(turns)))
    assert (episode.success, episode.progress) == (True, 0.8)
    assert ["mv" in names for names in agent.offered] == [False, False, True, True, True]


async def results(task_id, *calls):
    async with open_session(BfclEnv, all_tasks()[task_id], 5) as session:
        found = [(await session.act(Call(name=n, arguments=a))).result for n, a in calls]
        return found, await session.state()


def test_calls_are_data_and_reach_only_declared_tools():
    calls = [("len", {}), ("_load_scenario", {"scenario": {}}), ("touch", {"file_name": "1+1"})]
    found, state = asyncio.run(results("multi_turn_base_1", *calls))
    assert [result.fault for result in found] == [Fault.UNKNOWN_TOOL, Fault.UNKNOWN_TOOL, None]
    assert "1+1" in state["GorillaFileSystem"]["root"]["contents"]


def test_arithmetic_that_would_never_end_is_refused():
    task = next(name for name, task in all_tasks().items() if "MathAPI" in task.state)
    [result], _ = asyncio.run(results(task, ("power", {"base": 9, "exponent": 9**12})))
    assert result.fault == Fault.BAD_ARGUMENTS


def test_episodes_share_nothing_even_through_the_simulators_globals():
    task = "multi_turn_long_context_160"
    _, fresh = asyncio.run(results(task))
    booking = all_tasks()[task].turns[1].calls[0]
    # This card comes from a table that the module adds to every long-context instance.
    card = list(fresh["TravelAPI"]["credit_card_list"])[-1]
    budget = ("set_budget_limit", {"access_token": "abc123xyz", "budget_limit": 1})
    book = (booking.name, booking.arguments | {"card_id": card, "travel_class": "economy"})

    async def together():
        return await asyncio.gather(results(task, budget, book), results(task, budget, book))

    first, second = asyncio.run(together())
    assert first == second
    assert first[1]["TravelAPI"]["credit_card_list"] != fresh["TravelAPI"]["credit_card_list"]
    assert asyncio.run(results(task))[1] == fresh


@pytest.mark.parametrize("split", [None, PUBLISHED_SPLIT], ids=["seeded", "published"])
def test_splits_keep_each_scenario_whole(split):
    if split and not split.exists():
        pytest.skip("the published split is not beside this clone")
    splits = [list(read_tasks(path).values()) for path in split_files(split).values()]
    assert [set(Counter(t.kind for t in tasks).values()) for tasks in splits] == [{100}, {25}, {75}]
    assert sum(len({task.id.rpartition("_")[2] for task in tasks}) for tasks in splits) == 200


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"train": ["multi_turn_base_999"]}', "no task 'multi_turn_base_999'"),
        ('{"train": ["multi_turn_base_1"], "test": ["multi_turn_base_1"]}', "listed twice"),
        ('{"tarin": []}', "'tarin'"),
        ("[]", "no training tasks"),
        ("train,test", "not valid JSON"),
    ],
)
def test_a_wrong_split_is_refused(tmp_path, text, words):
    (tmp_path / "split.json").write_text(text)
    with pytest.raises(sparring.InputError, match=words):
        split_files(tmp_path / "split.json")


def test_one_simulator_narrows_every_split(tmp_path):
    splits = [read_tasks(path).values() for path in split_files(None, "TradingBot").values()]
    assert [len(tasks) for tasks in splits] == [72, 32, 96]
    assert all("TradingBot" in task.state for tasks in splits for task in tasks)
    with pytest.raises(sparring.InputError, match="Did you mean 'TradingBot'"):
        split_files(None, "tradingbot")
    (tmp_path / "split.json").write_text('{"train": ["multi_turn_base_1"]}')
    with pytest.raises(sparring.InputError, match="no training task"):
        split_files(tmp_path / "split.json", "TradingBot")


def test_a_wheel_with_another_hash_is_never_opened(downloaded, tmp_path, monkeypatch):
    (tampered := tmp_path / downloaded.name).write_bytes(downloaded.read_bytes() + b" ")
    monkeypatch.setattr(wheel, "wheel_path", lambda: tampered)
    with pytest.raises(sparring.SparringError, match="not the published wheel"):
        wheel.read("__init__.py")


@pytest.mark.parametrize("recipe", ["rods", "bfcl-small"])
def test_the_recipes_run_and_report_by_category(recipe, tmp_path, model_folder):
    ids = {
        name: [f"multi_turn_{kind}_{number}" for kind in CATEGORIES]
        for name, number in [("Train", 100), ("test", 101)]
    }
    (tmp_path / "split.json").write_text("\ufeff" + json.dumps(ids))
    small = {"model": str(model_folder), "env.split": str(tmp_path / "split.json"), "sft": False}
    small |= {"train.steps": 1, "train.tasks_per_step": 1, "train.group_size": 2}
    small |= {"rollout.max_reply_tokens": 2, "engine.precision": "fp32", "engine.device": "cpu"}
    sparring.train(recipe, out=tmp_path / "run", overrides=small, progress=False)
    score = sparring.evaluate(tmp_path / "run", progress=False)
    assert {kind: one["tasks"] for kind, one in score["by_kind"].items()} == dict.fromkeys(
        CATEGORIES, 1
    )
