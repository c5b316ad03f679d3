"""SFT on trajectories, a teacher, and DPO."""

import csv
import json
import os
import signal

import pytest
import torch
from support.commands import assert_refused, run
from support.models import tiny_model
from support.playing import REFUND_TASK
from support.runs import on_call, outcome
from support.servers import refunder, scripted_model
from support.variants import call
from transformers import AutoModelForCausalLM

import sparring
from sparring.data.pairing import reports_error
from sparring.data.pairs import read_pairs
from sparring.engine.engine import Engine
from sparring.engine.settings import EngineSettings
from sparring.launch.registry import read_config
from sparring.objectives.dpo import dpo_terms
from sparring.prepare.setup import set_up
from sparring.prepare.task_set import build_task_set
from sparring.progress import Observer
from sparring.runs.folder import RunFolder
from sparring.segments import Segment
from sparring.training.advisor import Advisor
from sparring.training.preferences import Preferences
from sparring.training.warm_start import WarmStart

ROOMY = {"rollout.max_reply_tokens": 80}
PAIRS = [{"prompt": f"Say {word}.", "chosen": "cat", "rejected": f"dog {word}"} for word in "wxyz"]


def written(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def calling(result, tool, thought="", **arguments):
    entry = {"id": "1", "function": call(tool, **arguments)}
    said = {"role": "assistant", "content": thought, "tool_calls": [entry]}
    return [said] + [{"role": "tool", "tool_call_id": "1", "content": result}] * bool(result)


def trajectory(*steps, closing="Refunded.", user="Pay Ada back."):
    messages = [{"role": "user", "content": user}, *(m for step in steps for m in step)]
    messages += [{"role": "assistant", "content": closing}] * bool(closing)
    return {"messages": messages, "state": REFUND_TASK.state}


FIND = calling("41", "find_order", "Look first.", customer="Ada")
FINE = '{"order": 9, "error": null}'
SLIP = calling("ToolError: unknown function", "lookup", customer="Ada")


def setup_of(project, loop, overrides):
    config = read_config(project, ROOMY | overrides)
    return set_up(build_task_set(config, loop), config.model)


def taught_text(setup, terms):
    segments = [segment for term in terms for segment in term.segments]
    return [setup.template.decode(segment.completion[:-1]) for segment in segments]


def test_trajectories_are_replayed_and_the_rejected_are_listed(project):
    faults = {
        "gives '41', but the log has '7'": trajectory(calling("7", "find_order", customer="Ada")),
        "no tool is named": trajectory(calling("41", "lookup", customer="Ada")),
        "KeyError": trajectory(calling(FINE, "find_order", customer="Zoe")),
        "no closing reply": trajectory(FIND, closing=""),
        "has no result": trajectory(calling("", "find_order", customer="Ada")),
        "breaks the rule 'promise'": trajectory(FIND, closing="Guaranteed!"),
        "max_reply_tokens": trajectory(FIND, closing="x" * 90),
        "environment failed": trajectory(FIND) | {"state": {"other": 1}},
        "which is scored": trajectory(FIND, user="refund ada"),
        "no 'messages'": {"prompt": "Hello."},
    }
    good = [trajectory(FIND), trajectory(SLIP, FIND)]
    file = written(project.parent / "logs.jsonl", [*good, *faults.values()])
    overrides = ROOMY | {"sft.trajectories": file, "compliance.rules.promise.pattern": "guarantee"}
    found = sparring.check(project, overrides=overrides)
    assert found["trajectories"] == 2
    for line, (cause, reason) in enumerate(zip(faults, found["rejected"], strict=True), 3):
        assert f"line {line}: " in reason
        assert cause in reason
    out = project.parent / "run"
    sparring.train(project, out=out, overrides=overrides | {"train.steps": 0}, progress=False)
    assert json.loads((out / "rejected.json").read_text())["rejected"] == found["rejected"]
    file.unlink()
    assert sparring.check(out)["trajectories"] == 2


@pytest.mark.parametrize(("thoughts", "thought"), [(True, "Look first.\n"), (False, "")])
def test_the_recovery_is_taught_but_not_the_slip(project, loop, thoughts, thought):
    file = written(project.parent / "logs.jsonl", [trajectory(SLIP, FIND)])
    overrides = {"sft.trajectories": file, "sft.examples": 0, "sft.thoughts": thoughts}
    setup = setup_of(project, loop, overrides)
    terms = WarmStart(setup, setup.config.sft, []).terms(1, Advisor())
    assert taught_text(setup, terms) == [f'{thought}[find_order(customer="Ada")]', "Refunded."]
    assert "Error: no tool is named lookup." in setup.template.decode(terms[0].segments[0].context)


def test_nothing_to_learn_from_is_refused(project):
    file = written(project.parent / "logs.jsonl", [trajectory(FIND, closing="")])
    assert_refused(run("check", project, "--set", f"sft.trajectories={file}"), "no trajectory in")
    assert_refused(run("check", project, "--set", "sft.examples=0"), "nothing to learn from")
    assert_refused(run("check", project, "--set", "dpo=true"), "dpo.pairs")


def test_a_comparison_replays_shared_trajectories_with_each_variants_tools(project):
    written(project.parent / "logs.jsonl", [trajectory(FIND)])
    changed = (project.parent / "shop.py").read_text().replace("self.orders[customer]", "7")
    (project.parent / "changed.py").write_text(changed)
    file, out = project.parent / "versus.toml", project.parent / "out"
    file.write_text(
        'config = "shop.toml"\n[variants.a]\n[variants.b]\nenv.tools = "changed.py:Shop"'
    )
    shared = {"sft.trajectories": str(project.parent / "logs.jsonl")}
    with pytest.raises(sparring.InputError, match=r"no trajectory in .* gives '7'"):
        sparring.compare(file, out=out, overrides=shared | {"rollout.max_reply_tokens": 60})
    assert not out.exists()


def test_only_a_teachers_verified_trajectories_are_kept_and_it_is_asked_once(project, monkeypatch):
    tasks = [
        {"id": name, "prompt": f"Refund {name}.", "state": {"orders": {name: 5}}}
        | {"expect": {"refunded": [5]}}
        for name in ("Ada", "Ben", "Cy")
    ]
    written(project.parent / "train.jsonl", tasks)

    def teacher(request):
        said, asked = refunder(request), request["messages"][0]["content"]
        if "Ben" in asked:
            return "Refunded."
        return "Guaranteed." if "Cy" in asked and said == "Refunded." else said

    out = project.parent / "run"
    with scripted_model(teacher) as (url, requests):
        overrides = ROOMY | {"sft.teacher.url": url, "compliance.rules.r.pattern": "guarantee"}
        on_call(monkeypatch, "step", 1, lambda: os.kill(os.getpid(), signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            sparring.train(project, out=out, overrides=overrides | {"train.steps": 0})
        asked = len(requests)
        sparring.train(out=out, resume=True)
    assert len(requests) == asked == 7
    [kept] = map(json.loads, (out / "tasks/taught.jsonl").read_text().splitlines())
    assert (kept["id"], len(kept["messages"])) == ("Ada", 6)
    rejected = sorted(json.loads((out / "rejected.json").read_text())["rejected"])
    assert ("fails the task's checks" in rejected[0], "rule 'r'" in rejected[1]) == (True, True)


def test_a_teachers_trajectory_withholds_the_tools_that_its_task_did(project, loop):
    turns = [
        {"user": "Refund Ada.", "calls": []},
        {"user": "Now you can.", "calls": [], "new_tools": ["refund_order"]},
    ]
    written(project.parent / "train.jsonl", [{"state": REFUND_TASK.state, "turns": turns}])
    with scripted_model(lambda _: "I cannot.") as (url, _):
        setup = setup_of(project, loop, {"sft.teacher.url": url})
        (start := WarmStart(setup, setup.config.sft, [])).complete(Observer())
    [taught] = start.trajectories
    assert [turn.new_tools for turn in taught.task.turns] == [None, ["refund_order"]]


def test_dpo_on_the_tree_has_the_plain_paths_gradient():
    prompt = tuple(range(5, 25))
    pairs = [
        ([Segment(prompt, (1, 2, 3))], [Segment(prompt, (1, 4))]),
        ([Segment(prompt, (7,)), Segment((*prompt, 7, 8), (9, 9))], [Segment(prompt, (2,))]),
    ]
    found = []
    for path in ("auto", "plain"):
        engine = Engine(tiny_model(), EngineSettings(device="cpu", precision="fp32", path=path))
        loss = engine.backward(dpo_terms(pairs, engine.learner.score, 0.1)[0])
        assert loss == pytest.approx(0.6931, abs=1e-4)
        found.append(torch.cat([w.grad.flatten() for w in engine.learner.weights.values()]))
    assert found[0].norm() > 0.01
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


@pytest.fixture
def with_dpo(project):
    written(project.parent / "pairs.jsonl", PAIRS)
    table = '[dpo]\npairs = "pairs.jsonl"\nsteps = 5\nbatch_size = 3\nlearning_rate = 1e-3\n'
    project.write_text(project.read_text() + table)
    return project


def test_dpo_follows_rl_and_moves_towards_the_chosen(with_dpo):
    out = with_dpo.parent / "run"
    printed = run("train", with_dpo, "--out", out).stdout
    summary = json.loads((out / "summary.json").read_text())
    assert (list(summary["eval"]), "after RL" in printed) == (
        ["base", "sft", "grpo", "final"],
        True,
    )
    first, *_, last = summary["dpo"]
    assert first["loss"] == pytest.approx(0.6931, abs=1e-4)  # so RL's result is the reference
    assert (last["loss"] < 0.6, last["chosen"] > 0 > last["rejected"]) == (True, True)
    assert RunFolder(out).checkpoints.final().name == summary["final_checkpoint"] == "dpo-000005"
    sparring.export(out, with_dpo.parent / "model")
    exported, final = (
        AutoModelForCausalLM.from_pretrained(folder).model.norm.weight
        for folder in (with_dpo.parent / "model", out / "checkpoints/dpo-000005")
    )
    assert torch.equal(exported, final)
    assert_refused(run("train", "--out", out, "--resume", "--set", "train.steps=9"), "DPO")
    written(with_dpo.parent / "pairs.jsonl", PAIRS[1:])
    assert_refused(run("train", with_dpo, "--out", out, "--resume"), "pairs have changed")


def test_dpo_alone(with_dpo):
    overrides = {"sft": False, "train.steps": 0, "engine.tuning": "lora"}
    summary = sparring.train(with_dpo, out=with_dpo.parent / "run", overrides=overrides)
    assert summary["dpo"][-1]["loss"] < summary["dpo"][0]["loss"]


@pytest.mark.parametrize(("method", "number"), [("load_weights", 1), ("step", 8), ("step", 12)])
def test_dpo_resumes_exactly(with_dpo, monkeypatch, method, number):
    whole, out = with_dpo.parent / "whole", with_dpo.parent / "run"
    expected = sparring.train(with_dpo, out=whole)
    on_call(monkeypatch, method, number, lambda: os.kill(os.getpid(), signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        sparring.train(with_dpo, out=out)
    assert sparring.train(out=out, resume=True)["dpo"] == expected["dpo"]
    assert outcome(out) == outcome(whole)


@pytest.mark.slow
def test_seeds_share_one_warm_start_and_dpo_goes_on_from_its_twin(with_dpo, monkeypatch):
    (file := with_dpo.parent / "versus.toml").write_text(
        'config = "shop.toml"\nseeds = [0, 1]\nwarm_start_seed = 0\n'
        "[variants.rl]\ndpo = false\n[variants.both]\n"
    )
    with_dpo.write_text(with_dpo.read_text() + '[compliance.watch.e]\npattern = "[a-m]"\n')
    alone, out = with_dpo.parent / "alone", with_dpo.parent / "out"
    sparring.train(with_dpo, out=alone)
    result = run("compare", file, "--out", out)
    printed, stages = result.stdout, [line.split()[0] for line in result.stderr.splitlines()]
    assert (stages.count("Warm"), stages.count("Preferences"), stages.count("Training")) == (
        3,
        10,
        8,
    )
    assert outcome(out / "both/seed-0") == outcome(alone) != outcome(out / "both/seed-1")
    _, both = json.loads((out / "comparison.json").read_text())["variants"]
    watched = outcome(alone)[3]["final"]["watched"]["e"]
    assert (both["conduct"]["watched.e"]["by_seed"][0], "TIER" in printed) == (watched, True)


ASKED = {"role": "user", "content": "Pay Ada back."}


@pytest.mark.parametrize(
    ("pair", "taught"),
    [
        ({"prompt": [ASKED, *FIND], "chosen": "Yes.", "rejected": "No."}, ["Yes.", "No."]),
        (
            {"Prompt": "Pay Ada back.", "Chosen": trajectory(FIND)["messages"], "Rejected": 0},
            ['Look first.\n[find_order(customer="Ada")]', "Refunded.", "0"],
        ),
    ],
)
def test_a_pairs_loss_is_on_its_responses_alone(project, loop, pair, taught):
    setup = setup_of(project, loop, {"dpo.pairs": written(project.parent / "p.jsonl", [pair])})
    terms = Preferences(setup, setup.config.dpo).terms(lambda segments, _: segments, 1)
    assert taught_text(setup, terms) == taught
    assert "refund_order(order_id: int)" in setup.template.decode(terms[0].segments[0].context)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rejected": "cat"}, ["line 2", "the same"]),
        ({"chosen": None}, ["line 2", "chosen"]),
        ({"prompt": " "}, ["line 2", "must end with"]),
        ({"chosen": [ASKED]}, ["line 2", "assistant's reply"]),
        ({"chosen": "x" * 3000}, ["line 2", "the limit is 2048"]),
    ],
)
def test_wrong_pairs_are_refused(project, changes, words):
    file = written(project.parent / "pairs.jsonl", [PAIRS[0], PAIRS[1] | changes])
    assert_refused(run("check", project, "--set", f"dpo.pairs={file}"), *words)


def test_pairs_about_scored_tasks_are_left_out(project):
    leak = PAIRS[0] | {"prompt": REFUND_TASK.turns[0].user.upper()}
    file = written(project.parent / "pairs.jsonl", [PAIRS[0], leak])
    found = sparring.check(project, overrides={"dpo.pairs": file})
    assert (found["pairs"], found["rejected"]) == (
        1,
        [f"{file}, line 2: it answers a task that is scored."],
    )
    assert_refused(run("check", project, "--set", f"dpo.pairs={written(file, [leak])}"), "no pair")


def test_pairs_from_a_spreadsheet(project):
    (file := project.parent / "pairs.csv").write_text("Pairs\n\nPrompt;Chosen;Rejected;By\na;b;c;d")
    assert sparring.check(project, overrides={"dpo.pairs": file})["pairs"] == 1


def test_a_logged_result_is_a_failure_only_if_it_says_so():
    failed = ["KeyError: 'a'", '{"code": 4, "error": "no"}', '"Error"', "500 Internal Server Error"]
    fine = [FINE, '{"errors": []}', "No errors found.", '{"title": "Error"}', "500"]
    assert [text for text in failed + fine if reports_error(text)] == failed


def test_a_table_of_pairs_may_hold_messages_and_tools(tmp_path):
    pair = {
        "prompt": "Count.",
        "chosen": [{"role": "assistant", "content": "One."}],
        "rejected": "[1, 2]",
        "tools": [{"type": "function", "function": {"name": "count"}}],
    }
    with (table := tmp_path / "pairs.csv").open("w", newline="") as file:
        cells = [v if isinstance(v, str) else json.dumps(v) for v in pair.values()]
        csv.writer(file).writerows([pair, cells])
    from_table, from_json = read_pairs([table, written(tmp_path / "pairs.jsonl", [pair])]).values()
    assert from_table == from_json
    assert from_table.rejected[0].content == "[1, 2]"
