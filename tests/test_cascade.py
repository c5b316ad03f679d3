"""The cascade, as a mode of evaluation."""

import json

import pytest
from support.commands import run
from support.playing import REFUND_TASK
from support.servers import scripted_model

import sparring


def parts(customer):
    def answer(request):
        schema = request.get("response_format", {}).get("json_schema", {}).get("schema")
        if schema is None:
            return "Done."
        replies = {"intents": ["find_order", "refund_order"], "customer": customer, "order_id": 41}
        return json.dumps({key: replies[key] for key in schema["properties"]})

    return answer


def evaluate(project, **overrides):
    (project.parent / "test.jsonl").write_text(REFUND_TASK.model_dump_json())
    usual = {"eval.mode": "cascade", "reward.kind": "decomposed", "eval.latency_tasks": 0}
    return sparring.evaluate(project, overrides=usual | overrides, progress=False)


@pytest.mark.parametrize(
    ("answer", "tcr", "calls", "asked"),
    [(parts("Ada"), 1, 2, 4), (parts("Ava"), 0, 1, 3), (lambda _: "Sure!", 0, 1, 2)],
)
def test_it_plans_once_and_does_not_recover(project, answer, tcr, calls, asked):
    with scripted_model(answer) as (url, requests):
        score = evaluate(project, model=url)
    assert (score["tcr"], score["tier"], score["calls"]) == (tcr, 1 - tcr, calls)
    assert len(requests) == asked
    assert not any("tools" in request for request in requests)
    assert ("Result: 41" in requests[-1]["messages"][-1]["content"]) == bool(tcr)


def test_a_local_model_is_held_to_the_tools_names(project):
    sampled = {"eval.samples": 8, "eval.temperature": 1.0, "rollout.max_reply_tokens": 80}
    score = evaluate(project, **sampled)
    assert score["calls"] > 0
    assert (score["unscored"], score["factors"]["name"]) == (0, 1)


def test_a_comparison_of_modes_times_each(project):
    (file := project.parent / "modes.toml").write_text(
        'config = "shop.toml"\nseeds = [0]\n'
        '[variants.agent]\n[variants.cascade]\neval.mode = "cascade"\nreward.kind = "binary"'
    )
    printed = run("compare", file, "--out", out := project.parent / "out", "--steps", 0).stdout
    rows = json.loads((out / "comparison.json").read_text())["variants"]
    assert ([row["latency"]["tasks"] for row in rows], "median seconds" in printed) == (
        [1, 1],
        True,
    )
