"""Intervals, and `sparring compare`."""

import json

import numpy as np
import pytest
from scipy import stats
from support.commands import assert_refused, run
from support.plugins import plugged
from support.runs import outcome

import sparring
from sparring.evaluation.intervals import over_seeds_and_tasks, pass_all, wilson
from sparring.runs.episodes import write_episodes
from sparring.training.interrupts import Interrupted

COMPARISON = """
config = "shop.toml"
seeds = [0, 1]
[variants.usual]
[variants.other]
train.learning_rate = 2e-3
reward.kind = "rewards.py:length"
"""


@pytest.mark.parametrize("passed", [0, 7, 20])
def test_wilsons_interval(passed):
    expected = stats.binomtest(passed, 20).proportion_ci(method="wilson")
    assert wilson(passed / 20, 20) == pytest.approx(tuple(expected))


def test_pass_k_is_the_chance_that_k_tries_all_pass():
    assert [pass_all([True, True, True, False], k) for k in (1, 2, 4)] == [0.75, 0.5, 0]


@pytest.mark.parametrize(("by_seed", "by_task"), [(0.1, 0.0), (0.0, 0.4), (0.1, 0.3)])
def test_the_interval_covers_both_seeds_and_tasks(by_seed, by_task):
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(400):
        chances = 0.5 + rng.uniform(-by_seed, by_seed, (3, 1)) + rng.uniform(-by_task, by_task, 200)
        low, high = over_seeds_and_tasks(rng.random((3, 200)) < chances)
        covered += low < 0.5 < high
        widths.append(high - low)
    assert covered >= 0.92 * 400
    assert np.median(widths) < 0.3


@pytest.fixture
def comparison(project):
    (project.parent / "rewards.py").write_text("def length(e): return len(e.messages[-1].content)")
    (project.parent / "versus.toml").write_text(COMPARISON)
    return project.parent / "versus.toml"


def test_variants_share_a_warm_start_resume_and_equal_lone_runs(comparison, project):
    out, steps, warm_starts = project.parent / "out", [], []

    def plan(_, plan):
        steps.append(plan.step)
        if len(steps) == 4:
            raise Interrupted
        return plan

    def sft_losses(method, step):
        warm_starts.extend([method] * (step == 1))
        return []

    [(key, kind)] = plugged(plan=plan, sft_losses=sft_losses).items()
    project.write_text(f'{key} = "{kind}"\n{project.read_text()}')
    stopped = run("compare", comparison, "--out", out, "--steps", 2)
    assert (stopped.exit_code, "The same command continues" in stopped.stderr) == (1, True)
    printed = run("compare", comparison, "--out", out, "--steps", 2).stdout
    assert (steps, len(warm_starts)) == ([1, 2, 1, 2, 2, 1, 2, 1, 2], 2)
    assert "against usual" in printed

    usual, other = json.loads((out / "comparison.json").read_text())["variants"]
    assert (usual["rollouts"], usual["difference"], other["difference"]["mean"]) == (8, None, 0)
    assert usual["interval"][0] == 0 < 0.5 < usual["interval"][1]  # one task tells next to nothing
    assert other["difference"]["interval"][0] < -0.5
    alone = {"seed": 1, "train.steps": 2, "train.learning_rate": 2e-3}
    alone["reward.kind"] = f"{project.parent}/rewards.py:length"
    sparring.train(project, out=project.parent / "alone", overrides=alone, progress=False)
    assert outcome(out / "other/seed-1") == outcome(project.parent / "alone")
    assert json.loads(run("report", out, "--json").stdout)["runs"] == 4
    changed = run("compare", comparison, "--out", out, "--steps", 2, "--set", "train.group_size=2")
    assert_refused(changed, "train.group_size")


@pytest.mark.parametrize(("temperature", "plays"), [(0, 2), (1, 4)])
def test_the_untrained_model_plays_once_for_each_prompt_and_draw(
    comparison, monkeypatch, temperature, plays
):
    def write(path, *rest):
        written.append(path.name)
        write_episodes(path, *rest)

    written = []
    monkeypatch.setattr("sparring.training.evaluations.write_episodes", write)
    comparison.write_text(f"{COMPARISON}sft.steps = 3\n[variants.told]\nchat.system = 'Be brief.'")
    out, setting = comparison.parent / "out", f"eval.temperature={temperature}"
    assert run("compare", comparison, "--out", out, "--steps", 0, "--set", setting).exit_code == 0
    assert written.count("eval-base.jsonl.gz") == plays


def test_further_sets_are_compared_one_by_one(comparison, project):
    more, out = project.parent / "more.jsonl", project.parent / "out"
    more.write_text("\n".join(json.dumps({"prompt": f"Spell {n}.", "answer": n}) for n in "abc"))
    setting = f"env.extra_eval_tasks.more={more}"
    printed = run("compare", comparison, "--out", out, "--steps", 1, "--set", setting).stdout
    _, other = json.loads((out / "comparison.json").read_text())["variants"]
    widths = [one["difference"]["interval"][1] for one in (other, other["extra_eval"]["more"])]
    assert widths == [wilson(0, 1)[1], wilson(0, 3)[1]]
    assert "other on more" in printed


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        ("train.stepz = 1", ["variant 'other'", "Did you mean 'steps'?"]),
        ("seed = 3", ["'seeds'"]),
        ("env.tasks = 'absent.jsonl'", ["absent.jsonl"]),
        ("dpo.pairs = 'absent.jsonl'", ["absent.jsonl"]),
        ("sft.trajectories = 'absent.jsonl'", ["absent.jsonl"]),
        ("experts.file = 'absent.jsonl'", ["absent.jsonl"]),
        ("[variants.'../up']", ["../up"]),
    ],
)
def test_mistakes_are_found_before_anything_trains(comparison, addition, words):
    comparison.write_text(COMPARISON + addition)
    assert_refused(run("compare", comparison, "--out", comparison.parent / "out"), *words)
    assert not (comparison.parent / "out").exists()
