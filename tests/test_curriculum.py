"""The curriculum in a run, and `sparring synth`."""

import json
import signal
import sys
import threading
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from fastapi import Response
from support.commands import assert_refused, run
from support.methods import refund
from support.playing import REFUND_TASK, play
from support.plugins import at_each_step
from support.runs import metrics, outcome, sampled
from support.servers import scripted_model
from support.variants import shop_author, task

import sparring
from sparring.data.tasks import format_tasks, read_tasks
from sparring.launch.registry import assess_tasks, read_config
from sparring.methods.curriculum.method import Curriculum
from sparring.methods.curriculum.queue import OrderQueue
from sparring.prepare.setup import set_up
from sparring.prepare.task_set import build_task_set
from sparring.rollout.episode import RolloutRequest
from sparring.runs.folder import RunFolder
from sparring.training.batch import Batch, Plan, Rollouts
from sparring.types import Episode, Group

# A random model makes no progress, so zero must count as the boundary.
GROWING = {"hard_below": 0, "retire_below": 0, "injection": 1.0, "cooldown": 0, "capacity": 3}
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def shop(project):
    (project.parent / "train.jsonl").write_text(
        format_tasks([refund("Mia", 52), refund("Tom", 63)])
    )
    settings = project.read_text().replace("max_reply_tokens = 6", "max_reply_tokens = 40")
    settings = settings.replace("tasks_per_step = 1", "tasks_per_step = 2\ndecay = false")
    project.write_text(
        settings.replace("[sft]\nsteps = 3\nlearning_rate = 7e-5\n", "").replace(
            "validation_", "# "
        )
    )
    return project


INTERRUPTIONS = {}  # by step, each for once
INTERRUPTIBLE = at_each_step(lambda step: INTERRUPTIONS.pop(step, int)())


def train(shop, name, steps=6, resume=False, **curriculum):
    overrides = {"curriculum": GROWING | curriculum, "train.steps": steps} | INTERRUPTIBLE
    summary = sparring.train(
        shop, out=shop.parent / name, overrides=overrides, resume=resume, progress=False
    )
    return shop.parent / name, summary["curriculum"]


def killed_at(step):
    """End the next run as a power cut would, with nothing saved since its last checkpoint."""
    INTERRUPTIONS[step] = sys.exit
    return pytest.raises(SystemExit)


def test_the_pool_grows_at_boundaries_and_a_resume_is_exact(shop):
    unbroken, made = train(shop, "unbroken")
    figures = [line["curriculum"] for line in metrics(unbroken)]
    assert [line["pool"] for line in figures] == [2, 4, 4, 5, 5, 5]
    assert (made["injected"], made["retired"]) == (5, {"capacity": 2})
    assert any("~" in name for name, _ in sampled(unbroken))
    with killed_at(5):
        train(shop, "resumed")
    with killed_at(6):
        train(shop, "resumed", resume=True)
    resumed, _ = train(shop, "resumed", resume=True)
    assert outcome(resumed) == outcome(unbroken)
    saved = [
        json.loads(next(f.glob("checkpoints/*/curriculum.json")).read_text())
        for f in (resumed, unbroken)
    ]
    assert saved[0] == saved[1]
    assert (saved[0]["format_version"], len(saved[0]["lineage"])) == (1, made["accepted"])


def test_ctrl_c_after_a_boundary_saves_the_pool_as_it_was_before(shop):
    unbroken, _ = train(shop, "unbroken", steps=4)
    INTERRUPTIONS[4] = partial(signal.raise_signal, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train(shop, "resumed", steps=4)
    assert outcome(train(shop, "resumed", steps=4, resume=True)[0]) == outcome(unbroken)


def test_experts_do_not_make_a_hard_task_look_learnable(shop):
    overrides = {"curriculum": {}, "experts": True, "reward.kind": "progress", "train.steps": 2}
    sparring.train(shop, out=shop.parent / "run", overrides=overrides, progress=False)
    last = metrics(shop.parent / "run")[-1]
    assert (last["expert_groups"], last["curriculum"]["hard"], last["curriculum"]["pool"]) == (
        1,
        2,
        2,
    )


def test_offline_synthesis_fills_the_pool_once(shop):
    folder, made = train(shop, "run", steps=4, offline=True, retire_below=0.2)
    assert [line["curriculum"]["pool"] for line in metrics(folder)] == [5] * 4
    assert (made["orders"], made["retired"]) == (3, {})


def test_a_background_authors_arrivals_are_replayed_after_a_resume(shop, monkeypatch):
    own = OrderQueue.collect

    def one_boundary_late(queue, wait):
        late, queue.waiting = getattr(queue, "waiting", []), own(queue, wait=True)
        return late

    with scripted_model(shop_author) as (url, _), monkeypatch.context() as patched:
        patched.setattr(OrderQueue, "collect", one_boundary_late)
        with killed_at(4):
            train(shop, "run", authors=[{"url": url}])
    before = metrics(shop.parent / "run"), sampled(shop.parent / "run")
    assert [line["curriculum"]["pool"] for line in before[0]] == [2, 2, 4]
    for reply in (shop.parent / "run/curriculum/replies").iterdir():
        reply.unlink()
    with scripted_model(lambda _: Response(status_code=500)) as (url, _):
        folder, _ = train(shop, "run", steps=3, resume=True, authors=[{"url": url, "retries": 0}])
    assert (metrics(folder), sampled(folder)) == before


@pytest.mark.parametrize("fault", ["gone", "hung"])
def test_a_dead_server_never_stops_training(shop, fault):
    released = threading.Event()
    with scripted_model(lambda _: released.wait(60) and "late") as (url, _):
        author = {"url": url if fault == "hung" else f"{url}/absent", "retries": 0}
        folder, made = train(shop, "run", authors=[author])
        released.set()
    lines = [line["curriculum"] for line in metrics(folder)]
    assert [line["pool"] for line in lines] == [2] * 6
    assert max(line["pending"] for line in lines) <= 4
    assert set(made["rejected"]) == ({"plan/no_reply"} if fault == "gone" else set())


def test_a_successful_rollout_lets_an_outcome_only_task_seed(shop, loop):
    wanted = task(REFUND_TASK.state, {"user": "Refund Ada.", "expect": {"refunded": [41]}})
    (shop.parent / "train.jsonl").write_text(format_tasks([wanted]))
    (shop.parent / "test.jsonl").write_text(format_tasks([refund("Mia", 52)]))
    config = read_config(shop, {"curriculum": {"injection": 1.0}})
    setup, folder = set_up(build_task_set(config, loop), config.model), RunFolder(shop.parent)
    fumbling = ['[find_order(customer="ada")]', '[find_order(customer="Ada")]']
    success = play([*fumbling, "[refund_order(order_id=41)]", "Done."], wanted)
    request, plan = RolloutRequest(setup.splits["tasks"][0], 0, 1), Plan(1, [], 0, 1, 0, 0, None)

    def step(number, episodes):
        planned = curriculum.plan(replace(plan, step=number))
        curriculum.commit(Batch(planned, [Rollouts(request, Group(episodes), None)], []))
        return planned.pool

    with closing(Curriculum("curriculum", config.curriculum, setup)) as curriculum:
        curriculum.check()
        curriculum.attach(None, folder, print)
        step(1, [Episode(wanted, progress=0.5)] * 4)
        assert len(step(2, [success, *[Episode(wanted)] * 3])) == 1
        _, ready = step(3, [])
    [(customer, order)], [turn] = ready.task.state["orders"].items(), ready.task.turns
    assert (turn.user, turn.calls, turn.expect) == (
        f"Refund {customer}.",
        None,
        {"refunded": [order]},
    )
    assert order != 41


def test_variants_are_verified_on_an_mcp_server_that_can_be_reset(tmp_path, model_folder):
    overrides = {"model": str(model_folder), "rollout.max_reply_tokens": 128, "env.at_once": 1}
    overrides["env.command"] = [sys.executable, "server.py"]
    tasks = read_tasks(read_config(EXAMPLES / "mcp_desk/desk.toml", {}).env.tasks).values()
    for key, some in [("tasks", list(tasks)[:4]), ("eval_tasks", list(tasks)[4:5])]:
        (tmp_path / f"{key}.jsonl").write_text(format_tasks(some))
        overrides[f"env.{key}"] = str(tmp_path / f"{key}.jsonl")
    out = tmp_path / "new.jsonl"
    made = sparring.synth(EXAMPLES / "mcp_desk/desk.toml", out, overrides=overrides, progress=False)
    assert (made["accepted"], made["rejected"]) == (4, {})


def test_synth_writes_a_file_that_trains_and_overwrites_nothing(shop):
    out = shop.parent / "new.jsonl"
    made = json.loads(run("synth", shop, "--out", out, "--count", 5, "--json").stdout)
    assert (made["accepted"], len(read_tasks(out))) == (5, 5)
    found = sparring.check(shop, overrides={"env.tasks": str(out)})
    assert (found["tasks"], found["warnings"]) == (5, [])
    assert_refused(run("synth", shop, "--out", out), "exists already")
    assert_refused(run("synth", shop, "--out", shop.parent / "absent/new.jsonl"), "folder")
    assert (
        "Wrote 2 variants of 2 tasks" in run("synth", shop, "--out", shop.parent / "2.jsonl").stdout
    )


def test_synth_says_when_no_task_can_seed(project):
    result = run("synth", project, "--out", project.parent / "new.jsonl")
    assert (result.exit_code, "the model solved none" in result.stderr) == (2, True)


def test_an_environment_that_cannot_replay_is_refused(shop):
    class Live(sparring.Env):
        async def start(self):
            return [sparring.Tool(name="find_order"), sparring.Tool(name="refund_order")]

        async def call(self, call):
            return sparring.Result("ok")

    with pytest.raises(sparring.InputError, match="cannot be replayed"):
        sparring.check(shop, tools=Live, overrides={"curriculum": True})


@pytest.mark.parametrize(
    ("steps", "means", "helps", "word"),
    [
        (20, [0, 0.5, 1], True, "20 times"),
        (2, [0, 0.5, 1], False, "wears none out"),
        (20, [0], False, "too hard"),
        (20, [1], False, "random_seeds"),
    ],
)
def test_the_probe_says_when_the_curriculum_would_help(shop, loop, steps, means, helps, word):
    task_set = build_task_set(read_config(shop, {"train.steps": steps}), loop)
    groups = [Group([Episode(None, progress=one) for one in (mean, round(mean))]) for mean in means]
    verdict = assess_tasks(task_set, groups)["curriculum"]
    assert (verdict["helps"], word in verdict["because"]) == (helps, True)
