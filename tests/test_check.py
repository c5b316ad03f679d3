"""What `check` finds before any compute is spent."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import transformers
from support.commands import run
from support.models import tiny_model, tiny_tokenizer
from support.playing import Shop

import sparring

# Qwen3-4B's published shape.
QWEN3_4B = {
    "hidden_size": 2560,
    "intermediate_size": 9728,
    "num_hidden_layers": 36,
    "head_dim": 128,
}
QWEN3_4B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 151936}
FIND = {"prompt": "Find Ada.", "calls": [{"name": "find_order", "arguments": {"customer": "Ada"}}]}


def check(project, *tasks, **options):
    (project.parent / "train.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    return sparring.check(project, overrides={"rollout.max_reply_tokens": 40}, **options)


def test_a_sound_project_has_no_warnings(project):
    assert sparring.check(project)["warnings"] == []


def test_tasks_that_an_idle_agent_passes(project):
    tasks = [
        {"prompt": "Go.", "answer": "x"},
        {"prompt": "Refund nobody.", "expect": {"refunded": []}},
    ]
    [warning] = check(project, *tasks)["warnings"]
    assert 'only says "Done." passes the task at' in warning
    assert "train.jsonl, line 2" in warning


def test_held_out_tasks_that_are_trained_on(project):
    copy = {"prompt": "refund  ADA!", "state": {"orders": {"Ada": 41}}, "answer": "x"}
    assert all("test.jsonl, line 1" in w for w in check(project, copy)["warnings"] or [""])
    assert check(project, copy | {"state": {}})["warnings"] == []


def test_tools_that_are_not_deterministic(project):
    numbers = iter(range(99))

    class Drifting(Shop):
        def find_order(self, customer: str) -> int:
            return next(numbers)

    with pytest.raises(sparring.InputError, match=r"line 1.*result of 'find_order' differs"):
        check(project, FIND, tools=Drifting)


def test_a_tool_that_compact_calls_cannot_spell(project):
    tool = {"name": "find_order", "parameters": {"properties": {"$filter": {}}}}
    (project.parent / "tools.json").write_text(json.dumps([tool]))
    (project.parent / "test.jsonl").write_text('{"prompt": "Go.", "answer": "x"}')
    result = run("check", project, "--set", f"env.tools={project.parent}/tools.json")
    assert "set 'chat.format' to 'hermes-compact'" in result.stderr


def test_a_probe_reports_zones_and_costs_and_stores_nothing(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    before = set(project.parent.iterdir())
    found = json.loads(
        run(
            "check",
            project,
            "--probe",
            "--json",
            "--set",
            "train.steps=1000",
            "--set",
            "grpo.beta=0.1",
        ).stdout
    )
    assert found["probe"].items() >= {"tasks": 2, "hard": 1, "boundary": 0, "mastered": 0}.items()
    assert found["probe"]["seconds"] > 1
    assert "too hard" in found["warnings"][0]
    assert set(project.parent.iterdir()) == before
    assert "100% hard" in run("check", project, "--probe").stdout


@pytest.mark.slow
def test_the_4b_recipe_fits_24_gb_and_full_training_would_not(tmp_path):
    transformers.Qwen3Config(**QWEN3_4B, tie_word_embeddings=True).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    found = sparring.check("qwen3-4b", overrides={"model": str(tmp_path)})
    assert 17 * 1024 < found["memory_mb"] < 22 * 1024
    full = sparring.check("qwen3-4b", overrides={"model": str(tmp_path), "engine.tuning": "full"})
    assert full["memory_mb"] > 60 * 1024


@pytest.mark.slow
def test_the_4b_recipe_runs_a_step_on_a_tiny_qwen3(tmp_path):
    tokenizer = tiny_tokenizer()
    if trl := find_spec("trl"):  # the published template, where `make benchmark` has installed it
        file = Path(trl.origin).parent / "chat_templates/qwen3_instruct_2507.jinja"
        tokenizer.chat_template = file.read_text()
    tiny_model("qwen3", max_position_embeddings=4096).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    few = tmp_path / "few.jsonl"
    few.write_text(json.dumps({"prompt": "Go.", "state": {"tickets": {}}, "answer": "x"}))
    settings = {
        "model": str(tmp_path / "model"),
        "env.eval_tasks": few,
        "env.validation_tasks": few,
    }
    settings |= {
        "train.steps": 1,
        "train.tasks_per_step": 1,
        "train.group_size": 4,
        "engine.memory_mb": 256,
    }
    summary = sparring.train(
        "qwen3-4b",
        out=tmp_path / "run",
        overrides=settings,
        progress=False,
        reward=lambda episode: episode.segments[0].completion[0],
    )
    assert (
        summary["hardware"].items()
        >= {"tuning": "lora", "precision": "bf16", "path": "tree"}.items()
    )
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["gradient_norm"] > 0


@pytest.mark.parametrize(("kind", "warned"), [("progress", True), ("decomposed", False)])
def test_a_key_of_another_kind_of_reward_is_pointed_out(project, kind, warned):
    found = sparring.check(project, overrides={"reward.kind": kind, "reward.additive": True})
    assert any("'reward.additive' does nothing" in one for one in found["warnings"]) == warned
