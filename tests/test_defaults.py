"""Settings that follow from the data and the model, and what validation decides."""

import json
import re
import tomllib

import pytest
import tomli_w
from support.models import save_terse, tiny_model, tiny_tokenizer
from support.playing import FIND, Shop, make_arena, ready
from support.runs import on_call, outcome
from support.talks import booking, logs_project
from support.templates import REFERRING

import sparring
from sparring.data.logs import as_messages
from sparring.data.tasks import json_lines, read_task
from sparring.envs.replay import PreparedTask
from sparring.prepare.argument_order import in_order
from sparring.rollout.reference import demonstrate
from sparring.serving.deployment import find_deployment
from sparring.training.validating import beats, has_stalled
from sparring.types import Episode

SHORT = 0.008  # minutes, for a tiny model


def write_tasks(path, count, first=0):
    rows = [{"prompt": f"Say {n}.", "answer": str(n)} for n in range(first, first + count)]
    path.write_text("\n".join(map(json.dumps, rows)))


@pytest.fixture
def bare(tmp_path, model_folder):
    """A project that sets next to nothing."""
    write_tasks(tmp_path / "train.jsonl", 10)
    write_tasks(tmp_path / "test.jsonl", 2, 50)
    return {
        "model": str(model_folder),
        "env": {"tasks": str(tmp_path / "train.jsonl"), "eval_tasks": str(tmp_path / "test.jsonl")},
        "rollout": {"max_reply_tokens": 4},
        "sft": {},
        "train": {"tasks_per_step": 1, "group_size": 2},
        "engine": {"device": "cpu", "precision": "fp32"},
    }


def train(config, run, reward=None, resume=False, **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    given = {"tools": Shop, "reward": reward, "resume": resume, "progress": False}
    summary = sparring.train(config, out=run, overrides=overrides, **given)
    return summary, tomllib.loads((run / "config.toml").read_text())


def asked(run, pattern):
    return {e.task.id for p in run.glob(f"episodes/{pattern}") for e in sparring.read_episodes(p)}


@pytest.fixture
def scripted(bare, tmp_path):
    """Trains with given validation figures."""
    rows = [{"id": f"v{n}", "prompt": f"Say v{n}.", "answer": "no"} for n in range(2)]
    (path := tmp_path / "validation.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def run(validations, name="run", **overrides):
        figures = iter([figure for figure in validations for _ in rows])

        def reward(episode):
            tokens = episode.segments[0].completion
            return next(figures) if episode.task.id[0] == "v" else sum(tokens) / 1e4

        return train(bare, tmp_path / name, reward, env__validation_tasks=str(path), **overrides)[0]

    return run


def test_validation_is_set_aside_and_every_other_reference_is_imitated(bare, tmp_path):
    summary, stored = train(bare, run := tmp_path / "run")
    aside = asked(run, "eval-validation-*")
    assert len(aside) == stored["env"]["set_aside"] == 1
    assert aside.isdisjoint(asked(run, "step-*"))
    assert "examples" not in stored["sft"]
    assert summary["sft_steps"] * stored["sft"]["batch_size"] >= 8
    assert len((run / "tasks/tasks.jsonl").read_text().splitlines()) == 10
    found = sparring.check(bare, tools=Shop)
    assert (found["tasks"], found["set_aside"]) == (10, 1)
    assert (found["sft_steps"], found["steps"]) == (
        stored["sft"]["steps"],
        stored["train"]["steps"],
    )


def test_the_only_use_of_a_tool_stays_in_training(bare, tmp_path):
    lookup = {"prompt": "Ada?", "state": {"orders": {"Ada": 1}}, "calls": [FIND]}
    (tmp_path / "train.jsonl").write_text(
        "\n".join(map(json.dumps, [lookup, *[{"prompt": "Twin.", "answer": 1}] * 2]))
    )
    overrides = {"env.set_aside": 2, "rollout.max_reply_tokens": 90}
    assert sparring.check(bare, tools=Shop, overrides=overrides)["set_aside"] == 0
    with pytest.raises(sparring.InputError, match="leaves none of the 3"):
        sparring.check(bare, tools=Shop, overrides=overrides | {"env.set_aside": 3})


def test_limits_follow_the_training_tasks_and_never_the_held_out_ones(bare, tmp_path):
    del bare["rollout"]
    for name, length in (("train", 119), ("test", 400)):
        (tmp_path / f"{name}.jsonl").write_text(
            json.dumps({"prompt": name, "answer": "x" * length})
        )
    assert "over a limit" in sparring.check(bare, tools=Shop)["warnings"][0]
    _, stored = train(bare, tmp_path / "run", sft=False, train__steps=0)
    assert stored["rollout"]["max_reply_tokens"] == 180


def test_rates_follow_the_size_of_the_weights_and_the_adapter(bare, tmp_path):
    tiny_model(initializer_range=0.02).save_pretrained(small := tmp_path / "small")
    tiny_tokenizer().save_pretrained(small)
    changes = [{}, {"model": str(small)}, {"engine__tuning": "lora", "engine__lora_alpha": 32}]
    usual, smaller, adapted = (
        train(bare, tmp_path / str(n), sft__steps=1, train__steps=0, **one)[1]["sft"][
            "learning_rate"
        ]
        for n, one in enumerate(changes)
    )
    assert (usual / smaller, adapted / usual) == pytest.approx((10, 10), rel=0.1)


def test_the_warm_start_stops_and_goes_back_to_its_best(scripted, tmp_path):
    summary = scripted([0.5, 0.2, 0.1], train__steps=0)
    best, *_, last = [entry["step"] for entry in summary["sft_validation"]]
    assert (len(summary["sft_validation"]), summary["sft_steps"]) == (3, last)
    kept = sparring.read_episodes(
        tmp_path / f"run/episodes/eval-validation-sft-{best:06d}.jsonl.gz"
    )
    overrides = {"env.eval_tasks": str(tmp_path / "validation.jsonl"), "eval.shuffle_tools": True}
    again = []
    sparring.evaluate(
        tmp_path / "run", overrides=overrides, tools=Shop, reward=lambda e: again.append(e) or 0
    )
    assert {e.segments[0].logprobs for e in again} == {e.segments[0].logprobs for e in kept}


def test_rl_that_does_not_help_stops_and_hands_back_its_start(scripted):
    summary = scripted([0.5, 0.5, 0.1], sft=False)
    assert (summary["steps"], summary["planned_steps"]) == (16, 32)
    assert summary["final_checkpoint"] == "step-000000"
    assert summary["eval"]["final"] == summary["eval"]["base"]


def test_steps_that_are_asked_for_are_all_taken(scripted):
    assert scripted([0.5, 0.1, 0.1], sft=False)["steps"] == 16
    assert scripted([0.9] * 9, sft=False, resume=True, train__steps=25)["steps"] == 25


def test_a_fitted_run_resumes_exactly(bare, tmp_path, monkeypatch):
    def crash():
        raise OSError("power cut")

    train(bare, tmp_path / "whole")
    on_call(monkeypatch, "step", 15, crash)
    with pytest.raises(OSError, match="power cut"):
        train(bare, tmp_path / "broken")
    train(bare, tmp_path / "broken", resume=True)
    assert outcome(tmp_path / "broken")[:2] == outcome(tmp_path / "whole")[:2]
    weights = [
        (tmp_path / name / "checkpoints/step-000000/model.safetensors").read_bytes()
        for name in ("whole", "broken")
    ]
    assert weights[0] == weights[1]


def test_a_lucky_task_is_no_gain():
    def results(marks):
        return [Episode(None, success=mark == "+", reward=float(mark == "+")) for mark in marks]

    start = results("+++---")
    assert [beats(results(m), start) for m in ("++++--", "+++++-", "--++++")] == [
        False,
        True,
        False,
    ]


def test_patience_counts_from_the_best():
    entries = [{"success": share, "reward": share} for share in (0.2, 0.5, 0.4, 0.5)]
    assert [has_stalled(entries[:n], 2) for n in (2, 3, 4)] == [False, False, True]
    assert not has_stalled(entries, 0)


def test_a_run_from_before_these_settings_stays_the_run_it_was(bare, tmp_path):
    as_released = {"sft__examples": 8, "sft__steps": 2, "train__steps": 1, "env__set_aside": 0}
    _, stored = train(bare, run := tmp_path / "run", **as_released)
    added = {
        "env": "set_aside",
        "chat": "brief_tools thinking fallback constrain",
        "train": "patience",
    }
    for table, keys in (added | {"sft": "patience warmup prose_weight constant_prefix"}).items():
        stored[table] = {k: v for k, v in stored[table].items() if k not in keys.split()}
    (run / "config.toml").write_text(tomli_w.dumps(stored))
    template = find_deployment(str(run), {}).template
    assert (template.brief_tools, template.call_format.name) == (True, "compact")
    assert "enable_thinking" not in template.options
    summary, after = train(bare, run, resume=True, train__steps=2)
    assert (summary["steps"], summary["validation"], after["sft"]["steps"]) == (2, [], 2)
    assert (after["chat"]["brief_tools"], after["chat"]["fallback"]) == (True, "compact")


@pytest.mark.parametrize(("reward", "steps"), [(None, 0), (lambda _: 0.5, 16)])
def test_rl_is_spared_only_where_validation_leaves_nothing_to_gain(bare, tmp_path, reward, steps):
    model, tokenizer = tiny_model(), tiny_tokenizer()
    bare["model"] = str(save_terse(model, tokenizer, tmp_path / "terse", 5))
    bare["rollout"]["max_reply_tokens"] = 40
    rows = [json.dumps({"prompt": f"Hello {n}.", "calls": []}) for n in range(40)]
    (tmp_path / "train.jsonl").write_text("\n".join(rows))
    overrides = {"env.eval_tasks": None}
    passed = []
    sparring.evaluate(
        bare,
        tools=Shop,
        overrides=overrides,
        reward=lambda e: passed.append(e) or 0,
        progress=False,
    )
    easy = next(episode.task for episode in passed if episode.success)
    (path := tmp_path / "easy.jsonl").write_text(easy.model_dump_json())
    changes = {"sft": False, "env__validation_tasks": str(path), "train__shuffle_tools": False}
    assert train(bare, tmp_path / "run", reward, **changes)[0]["steps"] == steps


@pytest.mark.parametrize("as_log", [False, True])
def test_arguments_are_taught_in_the_schemas_order_or_as_they_are_said(as_log):
    def ride(to: str, start: str, seats: int): ...

    call = {"name": "ride", "arguments": {"to": "one", "seats": 2, "start": "Oslo"}}
    words = "Someone needs 2 seats from oslo to One."
    messages = [{"role": "user", "content": words}, {"role": "assistant", "tool_calls": [call]}]
    record = {"messages": messages} if as_log else {"prompt": words, "calls": [call]}
    arena = make_arena([ride])
    task = ready(arena, read_task(record, "here"))
    taught = [demonstrate(arena.template, in_order(task, one)) for one in ("spoken", "schema")]
    assert [episode.messages[1].content for episode in taught] == [
        '[ride(seats=2, start="Oslo", to="one")]',
        '[ride(to="one", start="Oslo", seats=2)]',
    ]


def test_the_schemas_order_has_what_is_required_first_at_every_depth():
    to = {"via": [{"via": [], "city": "A"}], "city": "B"}
    call = {"name": "book", "arguments": {"extra": 1, "seat": "aisle", "to": to, "on": "x"}}
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [call]}]
    task = PreparedTask(read_task({"messages": messages}, "here"), "", [REFERRING], [])
    [ordered] = in_order(task, "schema").task.log[1].calls
    assert list(ordered.arguments) == ["on", "to", "seat", "extra"]
    assert list(ordered.arguments["to"]) == ["city", "via"]


@pytest.fixture
def plan(tmp_path, model_folder):
    """What `check` finds for eight logs."""
    logs = [booking(f"{n}ton", "Rex", "2024-05-07", "May 7th", "19:00", "7 pm") for n in "ABCDEFGH"]
    config = logs_project(tmp_path, model_folder) | {"sft": {}, "engine": {"device": "cpu"}}
    (tmp_path / "logs.jsonl").write_text(json_lines({"messages": as_messages(log)} for log in logs))
    return lambda **more: sparring.check(config, overrides={"env.hold_out": 0} | more)


def test_grown_logs_that_are_short_of_time_get_rls_time_and_validation_tasks(plan):
    ample, short, asked = plan(), plan(minutes=SHORT), plan(minutes=SHORT, self_imitation={})
    assert (ample["set_aside"], ample["steps"] > 0) == (asked["set_aside"], True) == (1, True)
    assert (short["set_aside"], short["steps"], asked["steps"] > 0) == (0, 0, True)
    assert asked["sft_steps"] < short["sft_steps"] < ample["sft_steps"]


def test_check_says_what_more_data_time_or_a_teacher_would_change(plan):
    said = plan(minutes=SHORT)["outlook"]
    assert "which 8 of the examples call" in said["data"]
    assert "wordings" in said["teacher"]
    enough = int(re.search(r"'minutes = (\d+)'", said["time"])[1])
    assert "has all its steps" in plan(minutes=enough)["outlook"]["time"]
