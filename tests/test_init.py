"""`sparring init` from each kind of source, and a teacher's drafts."""

import inspect
import json
import tomllib
from pathlib import Path

import pytest
from support.commands import assert_refused, run
from support.playing import Shop
from support.servers import refunder, scripted_model

import sparring
from sparring.data.tasks import read_tasks
from sparring.launch.registry import read_config
from sparring.scaffold.project import MODEL


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check(config, model_folder):
    return sparring.check(
        config, overrides={"model": str(model_folder), "rollout.max_reply_tokens": 99}
    )


def test_the_starter_is_sound_and_is_never_overwritten(tmp_path, model_folder):
    assert "sparring check agent.toml" in run("init").stdout
    found = check("agent.toml", model_folder)
    assert (found["tasks"], found["eval_tasks"], found["warnings"]) == (48, 48, [])
    (tmp_path / "agent.toml").unlink()
    (tmp_path / "tools.py").write_text("mine")
    assert_refused(run("init"), "tools.py exists already")
    assert (tmp_path / "tools.py").read_text() == "mine"
    assert not (tmp_path / "agent.toml").exists()


@pytest.mark.parametrize(
    ("code", "tools"),
    [
        (inspect.getsource(Shop) + "class Data:\n    pass", "../mine.py:Shop"),
        ("def ping(host: str): ...", "../mine.py"),
    ],
)
def test_from_python(tmp_path, code, tools):
    (tmp_path / "mine.py").write_text(code)
    assert run("init", "project", "--python", "mine.py").exit_code == 0
    config = tomllib.loads((tmp_path / "project/agent.toml").read_text())
    assert config["env"]["tools"] == tools
    assert config.keys() >= {"sft", "experts", "continuation", "curriculum"}


def test_wrong_requests(tmp_path):
    (tmp_path / "mine.py").write_text(inspect.getsource(Shop) + "def helper(x: int): ...")
    assert_refused(run("init", "--python", "mine.py"), "--python mine.py:Shop")
    assert_refused(run("init", "--python", "absent.py"), "absent.py")
    assert_refused(run("init", "--python", "mine.py", "--mcp", "x"), "only one")
    assert_refused(run("init", "--prompts", "mine.py"), "--teacher")
    assert_refused(run("init", "--logs", "absent.jsonl"), "absent.jsonl")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


def conversation(number):
    calls = [
        {"id": name, "function": {"name": name, "arguments": json.dumps({"id": number})}}
        for name in ("get_order", "refund")
    ]
    return [
        {"role": "system", "content": 'Say """hi""".\n[train]'},
        {"role": "user", "content": f"Refund order {number}."},
        {"role": "assistant", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "refund", "content": "refunded"},
        {"role": "tool", "tool_call_id": "get_order", "content": f"{number} lamps"},
        {"role": "assistant", "content": "All done."},
    ]


def test_logs_alone_make_a_project_that_trains(tmp_path, model_folder):
    lines = [json.dumps({"messages": conversation(number)}) for number in range(8)]
    (tmp_path / "logs.jsonl").write_text("\n".join(lines))
    assert run("init", "project", "--logs", "logs.jsonl").exit_code == 0
    config = tomllib.loads((tmp_path / "project/agent.toml").read_text())
    assert "curriculum" not in config
    assert (config["env"]["writes"], config["chat"]["system"]) == (
        ["get_order", "refund"],
        'Say """hi""".\n[train]',
    )
    assert (config["model"], config.keys() & {"rollout", "train"}) == (MODEL, set())
    settings = {"model": str(model_folder), "sft.steps": 1, "rollout.max_reply_tokens": 140}
    settings |= {"train": {"steps": 1, "tasks_per_step": 2, "group_size": 2}}
    summary = sparring.train("project/agent.toml", out="run", overrides=settings, progress=False)
    assert summary["eval"]["final"]["tasks"] == 1
    expert = sparring.read_episodes("run/episodes/step-000001.jsonl.gz")[-1]
    number = expert.task.log[1].calls[0].arguments["id"]
    assert [m.content for m in expert.messages[2:]] == [f"{number} lamps", "refunded", "All done."]
    assert expert.success


def test_a_teachers_drafts_are_replayed_and_wait_for_approval(tmp_path, model_folder):
    (tmp_path / "mine.py").write_text(inspect.getsource(Shop))
    names = ["Ada", "Bo", "Cy", "Di", "Nobody"]
    state = {"orders": {name: number for number, name in enumerate(names[:-1], 10)}}
    prompts = [json.dumps({"prompt": f"Refund {name}.", "state": state}) for name in names]
    (tmp_path / "prompts.jsonl").write_text("\n".join(prompts))
    with scripted_model(refunder) as (url, _):
        drafted = run("init", "--python", "mine.py", "--prompts", "prompts.jsonl", "--teacher", url)
        assert_refused(
            run("init", "--prompts", "prompts.jsonl", "--teacher", url), "drafts.jsonl exists"
        )
    assert "line 5: every call of the teacher failed" in drafted.stdout
    drafts = list(read_tasks(tmp_path / "drafts.jsonl").values())
    assert [task.turns[0].calls[1].arguments["order_id"] for task in drafts] == [10, 11, 12, 13]
    assert (tmp_path / "train.jsonl").read_text() == ""
    assert "3 in train.jsonl, 1 in test.jsonl" in run("init", "--approve").stdout
    assert check("agent.toml", model_folder)["warnings"] == []
    assert not (tmp_path / "drafts.jsonl").exists()


def test_turning_on_what_is_on_keeps_its_settings():
    sparring.init()
    assert read_config(Path("agent.toml"), {"curriculum": True}).curriculum.injection == 1
    assert read_config(Path("agent.toml"), {"curriculum": False}).curriculum is None
