"""Solutions that join groups of failures."""

import dataclasses
import json
from contextlib import nullcontext

import pytest
import torch
from support.library import WHERE, search_project, write
from support.playing import FIND, REFUND, REFUND_TASK
from support.runs import metrics, outcome, sampled

import sparring
from sparring.engine.engine import Engine
from sparring.engine.loading import load_tokenizer
from sparring.methods.experts.method import with_better
from sparring.objectives.advantages import advantages
from sparring.objectives.grpo import grpo_terms
from sparring.objectives.settings import GrpoSettings
from sparring.segments import Segment
from sparring.types import Episode, Group, Origin

UNAIDED = {"reward.kind": "progress", "sft": False, "train.decay": False}


@pytest.mark.parametrize(
    ("rewards", "expert", "expected"),
    [
        ([0.5, 0.0, 0.25], 1.0, [0.5, 1.0, 0.25]),
        ([None, 0.0, 0.0], 1.0, [None, 1.0, 0.0]),
        ([0.0, 1.0], 1.0, [0.0, 1.0]),
        ([0.0, 0.0], None, [0.0, 0.0]),
        ([None, None], 1.0, [None, None]),
    ],
)
def test_an_expert_replaces_the_worst_only_if_it_beats_the_best(rewards, expert, expected):
    group = Group([Episode(REFUND_TASK, reward=reward) for reward in rewards])
    assert with_better(group, Episode(REFUND_TASK, reward=expert)).rewards == expected


def test_experts_give_a_gradient_where_every_rollout_fails_and_stay_out_of_the_scores(project):
    unaided, aided = project.parent / "unaided", project.parent / "aided"
    sparring.train(project, out=unaided, overrides=UNAIDED)
    sparring.train(project, out=aided, overrides=UNAIDED | {"experts": True})
    assert {(m["gradient_norm"], m["expert_groups"]) for m in metrics(unaided)} == {(0, 0)}
    first = metrics(aided)[0]
    assert (first["reward"], first["rollouts"], first["expert_groups"]) == (0, 4, 1)
    assert first["gradient_norm"] > 0
    stored = sparring.read_episodes(aided / "episodes/step-000001.jsonl.gz")
    assert [(e.origin, e.reward) for e in stored] == [(Origin.BASE, 0)] * 4 + [(Origin.EXPERT, 1)]


def test_the_empty_table_survives_a_resume(project):
    overrides = UNAIDED | {"experts": True}
    unbroken, resumed = project.parent / "unbroken", project.parent / "resumed"
    sparring.train(project, out=unbroken, overrides=overrides)
    sparring.train(project, out=resumed, overrides=overrides | {"train.steps": 2})
    sparring.train(resumed, resume=True, overrides={"train.steps": 4})
    assert outcome(resumed) == outcome(unbroken)
    with pytest.raises(sparring.InputError, match="experts"):
        sparring.train(resumed, resume=True, overrides={"experts": False})


def test_experts_need_references(project):
    task = {"prompt": "Refund.", "expect": {"refunded": [41]}}
    (project.parent / "train.jsonl").write_text(json.dumps(task))
    with pytest.raises(sparring.InputError, match="experts=false"):
        sparring.check(project, overrides={"sft": False, "experts": True})


def test_an_expert_has_a_ratio_of_one_and_a_gradient():
    group = Group(
        [Episode(REFUND_TASK, reward=r, segments=[Segment((1,), (2,))]) for r in [1, 0, 0, 0, 0]]
    )
    assert advantages(group.rewards) == pytest.approx([1.7889] + [-0.4472] * 4, abs=1e-4)
    logprobs = torch.tensor([-9.0], requires_grad=True)
    grpo_terms([group], GrpoSettings(), 1.0)[0].loss(logprobs).backward()
    assert 5 * logprobs.grad.item() == pytest.approx(-1.7889, abs=1e-4)


@pytest.mark.usefixtures("own_cache")
def test_an_experts_words_carry_gradient_and_its_search_results_none(
    tmp_path, model_folder, monkeypatch
):
    slopes, backward = {}, Engine.backward

    def watched(term):
        def loss(logprobs):
            logprobs.register_hook(lambda slope: slopes.update({term.segments[0]: slope}))
            return term.loss(logprobs)

        return dataclasses.replace(term, loss=loss)

    monkeypatch.setattr(
        Engine, "backward", lambda self, terms: backward(self, list(map(watched, terms)))
    )
    config = search_project(tmp_path, model_folder, experts={"always": True})
    sparring.train(config, out=tmp_path / "run", overrides={"train.tasks_per_step": 1})
    *rollouts, expert = sparring.read_episodes(tmp_path / "run/episodes/step-000001.jsonl.gz")
    assert ([e.reward for e in rollouts], expert.reward, len(expert.segments)) == ([0, 0], 1, 3)
    assert all((slopes[segment] < 0).all() for segment in expert.segments)
    decode = load_tokenizer(str(model_folder)).decode
    with_gradient = "".join(decode(segment.completion) for segment in slopes)
    for action in expert.turns[0].actions:
        assert action.result.text in decode(expert.segments[-1].context)
        assert action.result.text not in with_gradient
    assert all(len(slope) == len(segment.completion) for segment, slope in slopes.items())


PHASED = {
    "experts": {"tasks": 2, "steps": 2, "always": True, "learning_rate": 0.002},
    "continuation": True,
    "grpo.beta": 0.1,
    "train.tasks_per_step": 3,
    "train.checkpoint_every": 3,
    "train.decay": False,
}


def test_the_experts_phase_has_their_tasks_and_rate_and_becomes_the_reference(project):
    unbroken, resumed = project.parent / "unbroken", project.parent / "resumed"
    sparring.train(project, out=unbroken, overrides=PHASED)
    keys = ("tasks", "rollouts", "expert_groups", "continuations", "learning_rate")
    found = [[line[key] for key in keys] for line in metrics(unbroken)]
    assert found[:3] == [[2, 6, 1, 0, 0.002]] * 2 + [[3, 15, 0, 3, 0.001]]
    assert len({task for task, _ in sampled(unbroken)[:16]}) == 2
    # A group's advantages sum to zero, so what is left of the loss is the KL penalty.
    assert [abs(line["loss"]) > 1e-5 for line in metrics(unbroken)] == [False] * 3 + [True]
    for steps in (1, 3, 4):
        sparring.train(project, out=resumed, resume=True, overrides=PHASED | {"train.steps": steps})
    assert outcome(resumed)[:4] == outcome(unbroken)[:4]


def test_the_curriculum_waits_for_the_experts_phase(project):
    sparring.train(project, out=project.parent / "run", overrides=PHASED | {"curriculum": True})
    assert ["curriculum" in line for line in metrics(project.parent / "run")] == [False] * 2 + [
        True
    ] * 2


@pytest.mark.usefixtures("own_cache")
def test_an_expert_from_a_log_keeps_its_thoughts_and_gets_the_real_results(tmp_path, model_folder):
    call = {"function": {"name": "search", "arguments": '{"query": "Ola"}'}, "id": "1"}
    messages = [
        {"role": "user", "content": WHERE.upper()},
        {"role": "assistant", "content": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "stale", "tool_call_id": "1"},
        {"role": "assistant", "content": "Tromsø."},
    ]
    experts = {"file": write(tmp_path / "experts.jsonl", [{"messages": messages}]), "steps": 1}
    sparring.train(search_project(tmp_path, model_folder, experts=experts), out=tmp_path / "run")
    expert = sparring.read_episodes(tmp_path / "run/episodes/step-000001.jsonl.gz")[-1]
    _, searching, result, answer = (message.content for message in expert.messages)
    assert (searching[:3], result[:11], answer) == ("Hm.", "Ola Brandt:", "Tromsø.")
    assert (expert.reward, expert.task.turns[0].calls) == (0.75, None)


@pytest.mark.parametrize(
    ("experts", "message"),
    [
        ([{"prompt": "Refund.", "calls": [FIND, REFUND]}], None),
        ([{"prompt": "Refund.", "calls": [FIND]}], "line 1: it does not pass"),
        ([{"prompt": "Pay.", "calls": [REFUND]}], "in no training tasks"),
        ([{"prompt": "Refund.", "calls": [REFUND]}] * 2, "line 2: .* solves the same task"),
        ([], "has no experts"),
    ],
)
def test_experts_in_a_file_are_verified(project, experts, message):
    task = {"prompt": "Refund.", "state": {"orders": {"Ada": 41}}, "expect": {"refunded": [41]}}
    write(project.parent / "train.jsonl", [task])
    overrides = {"sft": False, "experts.file": write(project.parent / "e.jsonl", experts)}
    with pytest.raises(sparring.InputError, match=message) if message else nullcontext():
        assert (
            sparring.check(project, overrides=overrides | {"rollout.max_reply_tokens": 40})["tasks"]
            == 1
        )


def test_a_run_keeps_its_experts_and_is_held_to_them(project):
    file = write(project.parent / "e.jsonl", [{"prompt": "Say w.", "answer": "w"}])
    out = project.parent / "run"
    settings = UNAIDED | {"experts.file": file, "experts.always": True, "experts.steps": 2}
    sparring.train(project, out=out, overrides=settings | {"train.steps": 1})
    write(file, [{"prompt": "Say z.", "answer": "z"}])
    with pytest.raises(sparring.InputError, match="the experts have changed"):
        sparring.train(project, out=out, resume=True, overrides=settings | {"train.steps": 2})
    file.unlink()
    sparring.train(out, resume=True, overrides={"train.steps": 2})
    expert = sparring.read_episodes(out / "episodes/step-000002.jsonl.gz")[-1]
    assert (expert.origin, expert.task.turns[0].user) == (Origin.EXPERT, "Say w.")
