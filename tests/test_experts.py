"""Reference solutions that join groups of failures."""

import json

import pytest
from support.playing import REFUND_TASK
from support.runs import metrics, outcome

import sparring
from sparring.methods.guidance.experts import with_expert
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
    assert with_expert(group, Episode(REFUND_TASK, reward=expert)).rewards == expected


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
