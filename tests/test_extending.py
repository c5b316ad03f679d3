"""A method, a provider and a reward from outside the package."""

import dataclasses
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from support.commands import assert_refused, run
from support.playing import play_in
from support.plugins import plugged
from support.runs import metrics, outcome

import sparring
from sparring.launch.registry import read_config
from sparring.objectives.settings import GrpoSettings
from sparring.serving.deployment import find_deployment

ROOT = Path(__file__).parents[1]


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "examples/extending", tmp_path / "example")


@pytest.fixture
def with_records(project, example):
    table = '[methods.records]\nkind = "example/records.py:Records"\n'
    project.write_text(project.read_text().replace("[train]", f"{table}[train]\ndecay = false"))
    return project


def train(config, name, resume=False, **changes):
    overrides = {key.replace("__", "."): value for key, value in changes.items()}
    sparring.train(config, out=config.parent / name, overrides=overrides, resume=resume)
    return config.parent / name


def test_a_method_adds_its_loss_by_its_setting(with_records):
    changes = [{"methods__records": False}, {}, {"methods__records__weight": 0.2}]
    runs = [train(with_records, str(n), train__steps=1, **one) for n, one in enumerate(changes)]
    plain, usual, double = (metrics(one)[0] for one in runs)
    assert ("records" in plain, usual["records"]) == (False, 1)
    assert double["loss"] - plain["loss"] == pytest.approx(2 * (usual["loss"] - plain["loss"]))
    assert usual["loss"] > plain["loss"] + 0.1


def test_a_methods_state_resumes_exactly_and_its_settings_may_not_change(with_records):
    unbroken = train(with_records, "unbroken", train__steps=8)
    train(with_records, "resumed")
    with pytest.raises(sparring.InputError, match=r"'methods\.records\.weight' is 1"):
        train(with_records, "resumed", True, methods__records__weight=1)
    assert outcome(train(with_records, "resumed", True, train__steps=8)) == outcome(unbroken)
    assert 0 in [line["records"] for line in metrics(unbroken)[4:]]  # which only the state explains


def test_a_methods_panel_is_reported_and_its_run_exported_without_its_code(with_records, example):
    out = train(with_records, "run", train__steps=1)
    shutil.rmtree(example)
    (out / "report.html").unlink()
    sparring.report(out)
    assert "Tasks whose best reward rose." in (out / "report.html").read_text()
    assert sparring.export(out, out.parent / "model")["folder"]
    assert find_deployment(str(out), {}).weights


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("methods.records.wieght=1", "Did you mean 'weight'"),
        ("methods.records.weight=much", "'methods.records.weight' is 'much'"),
        ("methods.records.kind=json:loads", "no subclass of sparring.Method"),
        ("methods.other.weight=1", "'methods.other.kind' is missing"),
        ("env.options.highest=3", "unknown key 'env.options'"),
    ],
)
def test_mistakes_in_a_plugins_table_are_named(with_records, setting, words):
    assert_refused(run("check", with_records, "--set", setting), words)


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"plan": lambda *_: None}, "plan returned None, not a Plan"),
        ({"plan": lambda _, plan: replace(plan, pool=[])}, "plan left no task"),
        ({"plan": lambda _, plan: replace(plan, grpo=GrpoSettings(beta=1))}, "'grpo.beta' above"),
        ({"rollout": lambda *_: []}, "rollout returned no rollouts"),
        ({"rollout": lambda _, p, play, r: play([[replace(r[0][0], temperature=2)]])}, "`plan`"),
        ({"commit": lambda self, _: self.state.update({1: 2})}, "keys must be strings"),
        ({"commit": lambda *_: {"loss": 0}}, "a metric 'loss' already"),
        ({"panels": lambda *_: 1}, "panels returned 1"),
        ({"loss": lambda *_: []}, "defines no hook"),
    ],
)
def test_a_hook_that_breaks_its_contract_is_named(project, hooks, words):
    with pytest.raises(sparring.SparringError, match=words):
        sparring.train(
            project, out=project.parent / "run", overrides={"sft": False} | plugged(**hooks)
        )


def test_the_manuals_hooks_drop_tasks_and_rollouts(project):
    code = (ROOT / "docs/extending.md").read_text().split("```python\n")[-1].split("```")[0]
    exec(code, {"dataclasses": dataclasses, "sparring": sparring}, hooks := {})
    kept, batches = hooks["commit"], []

    def commit(self, batch):
        batches.append(batch)
        for episode in batch.episodes:
            episode.success = True
        return kept(self, batch)

    sparring.train(
        project, out=project.parent / "run", overrides=plugged(**hooks | {"commit": commit})
    )
    assert [len(batch.plan.pool) for batch in batches] == [4, 3, 2, 1]
    assert {len(group.episodes) for batch in batches for group in batch.groups} == {2}


def test_a_path_among_a_plugins_options_is_relative_to_its_file(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pathlib, sparring\nclass Mine(sparring.Method):\n"
        "    class Options(sparring.Settings):\n        notes: pathlib.Path\n"
        "    def check(self):\n        self.options.notes.read_text()\n"
    )
    (file := tmp_path / "a.toml").write_text(
        'env.tasks = "t"\nmethods.mine = { kind = "mine.py:Mine", notes = "notes.txt" }'
    )
    assert read_config(file, {}).methods["mine"].notes == tmp_path / "notes.txt"


def test_a_providers_verdict_and_a_reward_score_its_episodes(example, loop):
    env = {"kind": f"{example}/safes.py:Safes", "options": {"highest": 10}}
    reward = {"kind": f"{example}/thrift.py:Thrift"}
    task = sparring.Task(turns=[{"user": "Go.", "expect": {"open": True}}], state={"code": 7})
    scripts = [
        [f"[try_code(code={n})]" for n in codes] for codes in ([5, 7], [1, 2, 3, 7], [5] * 4)
    ]
    episodes = play_in(env, scripts, task, loop, reward=reward)
    assert [(one.success, one.reward) for one in episodes] == [
        (True, 1),
        (True, 0.95),
        (False, 0.8),
    ]


def test_all_three_train_and_resume_from_the_runs_own_files(example, model_folder):
    small = {"train__tasks_per_step": 1, "train__group_size": 2, "rollout__max_reply_tokens": 4}
    out = train(example / "safes.toml", "run", model=str(model_folder), train__steps=1, **small)
    (example / "codes.txt").unlink()
    summary = sparring.train(out=out, resume=True, overrides={"train.steps": 2})
    assert (summary["steps"], summary["eval"]["final"]["tasks"]) == (2, 1)
    assert "max_replies_per_turn = 4" in (out / "config.toml").read_text()
    assert find_deployment(str(out), {}).weights


@pytest.mark.parametrize("name", ["safe.py", "records.py", "safes.toml"])
def test_the_manual_quotes_the_examples(name):
    body = (ROOT / "examples/extending" / name).read_text().split("\n", 2)[2]
    assert body in (ROOT / "docs/extending.md").read_text()


@pytest.mark.slow
def test_a_methods_own_loss_function_reaches_a_clusters_learner(project):
    (project.parent / "mine.py").write_text(
        "import sparring\ndef loss(logprobs):\n    return 7 + 0 * logprobs.sum()\n"
        "class Mine(sparring.Method):\n    def losses(self, batch):\n"
        "        return [sparring.LossTerm(tuple(batch.episodes[0].segments), loss)]\n"
    )
    mine = {"methods__mine__kind": f"{project.parent}/mine.py:Mine", "cluster": True, "sft": False}
    [line] = metrics(train(project, "run", train__steps=1, **mine))
    assert line["loss"] == pytest.approx(7, abs=1e-4)
