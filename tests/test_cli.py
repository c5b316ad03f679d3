"""The commands: their output, and one clear message for each kind of wrong input."""

import json
import os
import subprocess
import sys

import pytest
from support.commands import assert_refused, run

from sparring.data.tasks import read_tasks
from sparring.terminal import printable

GOOD = '{"prompt": "Hi", "answer": "x"}\n'


def test_train_check_eval_and_recipes(project):
    out = project.parent / "run"
    assert (
        json.loads(run("check", project, "--json").stdout).items()
        >= {"tasks": 4, "eval_tasks": 1}.items()
    )
    trained = run("train", project, "--out", out, "--set", "train.steps=2")
    assert "Training 2/2" in trained.stderr
    for words in ("Before training, task", "After training, task", "after the warm start"):
        assert words in trained.stdout
    assert json.loads(run("eval", out, "--json").stdout).keys() >= {"tasks", "success", "reward"}
    assert "on 1 tasks" in run("eval", project).stdout
    assert run("recipes").stdout.startswith("demo  A help desk")


def test_a_tools_prints_stay_off_standard_output(project):
    code = project.parent / "shop.py"
    code.write_text("print('loading')\n" + code.read_text())
    assert json.loads(run("check", project, "--json").stdout)["tasks"] == 4


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("train.stepz=3", ["shop.toml", "'train.stepz'", "Did you mean 'steps'?"]),
        ("trian.steps=3", ["'trian'", "Did you mean 'train'?"]),
        ("train.steps=many", ["'train.steps' is 'many'", "integer"]),
        ("train.steps=true", ["'train.steps'", "give a number"]),
        ("train.steps", ["key=value"]),
        ("seed.x=1", ["'seed'"]),
        ("env.tasks=absent.jsonl", ["absent.jsonl", "Check the path"]),
        ("env.tools=absent.py:Shop", ["'env.tools'", "absent.py"]),
        ("env.tools=shop.py:Shpo", ["no 'Shpo'", "Did you mean 'Shop'?"]),
        ("env.kind=toolboks", ["'env.kind'", "'toolbox'"]),
        ("reward.kind=progres", ["'reward.kind'", "'progress'"]),
        ("model=./absent", ["absent", "'model'"]),
        ("model=.", ["cannot load the model", "'model'"]),
        ("rollout.max_context_tokens=20", ["train.jsonl, line 1", "'rollout.max_context_tokens'"]),
    ],
)
def test_wrong_settings(project, monkeypatch, setting, words):
    monkeypatch.chdir(project.parent)
    assert_refused(run("train", project, "--set", setting), *words)
    assert not (project.parent / "runs").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"prompt": "Hi", ', ["not valid JSON"]),
        ('{"prompt": "Hi"}', ["nothing is checked"]),
        ('{"prompt": "Hi", "answer": ""}', ["non-empty"]),
        ('{"promt": "Hi", "answer": "x"}', ["Did you mean 'prompt'?"]),
        ('{"prompt": "Hi", "answer": "x", "answer": "y"}', ["twice"]),
        ('{"turns": [{"user": "Hi", "call": []}]}', ["turns.0.call", "Did you mean 'calls'?"]),
        ('{"prompt": "Hi", "calls": [{"name": "find_ordr"}]}', ["Did you mean 'find_order'?"]),
        ('{"prompt": "Hi", "calls": [{"name": "find_order"}]}', ["customer", "Correct"]),
        ('{"prompt": "Hi", "answer": "x", "tools": ["refund"]}', ["unknown tool 'refund'"]),
        ('{"prompt": "Hi", "answer": "x", "state": {"order": 1}}', ["'order'", "'state'"]),
        ('{"prompt": "Hi", "calls": [], "expect": {"refunded": [1]}}', ["does not hold"]),
        ('{"id": "task-1", "prompt": "Hi", "answer": "x"}', ["taken by line 1"]),
        pytest.param("[" * 100_000, ["nest deeper"], id="deep"),
        pytest.param(GOOD.replace("Hi", "word " * 500), ["the limit is 2048"], id="long"),
        pytest.param(GOOD.replace("Hi", "word " * 10**6), ["the limit is 2048"], id="huge"),
    ],
)
def test_wrong_tasks(project, line, words):
    (project.parent / "train.jsonl").write_text(GOOD + "\n" + line)
    assert_refused(run("check", project), "train.jsonl, line 3", *words)


def test_wrong_files(project):
    assert_refused(run("check", "dmeo"), "Did you mean 'demo'?")
    assert_refused(run("check", project.with_name("absent.toml")), "absent.toml")
    (project.parent / "shop.py").write_text("\nimport absent_package")
    assert_refused(run("check", project), "shop.py, line 2", "absent_package")
    project.write_text("seed = 0\nmodel = ")
    assert_refused(run("check", project), "shop.toml", "not valid TOML")


def test_an_unreachable_model(project):
    command = [sys.executable, "-m", "sparring", "check", project, "--set", "model=absent/model"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=offline, timeout=120)
    assert result.returncode == 2
    [message] = result.stderr.splitlines()
    assert "cannot load the model 'absent/model'" in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n  \n"])
def test_task_files_read_the_same_however_they_were_saved(tmp_path, encoding, newline):
    text = ('{"Prompt": "Café\u2028?", "answer": 4}' + newline) * 2
    (tmp_path / "tasks.jsonl").write_bytes(text.encode(encoding))
    turns = [task.turns[0] for task in read_tasks(tmp_path / "tasks.jsonl").values()]
    assert [(turn.user, turn.answer) for turn in turns] == [("Café\u2028?", ["4"])] * 2


def test_model_text_cannot_control_the_terminal():
    assert printable("a\x1b[2J\r\nb") == "a\\x1b[2J\\r\nb"


def test_the_command_starts_without_torch():
    code = "import sys, sparring.cli.app; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_starting_up_imports_nothing_slow():
    program = (
        "import sys, sparring.cli.app; print({'torch', 'transformers', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
