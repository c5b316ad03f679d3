"""Logs, judged a decision at a time."""

import json
from dataclasses import replace

import pytest
from support.playing import Shop, make_arena, play, ready
from support.servers import scripted_model

import sparring
from sparring.data.tasks import read_task
from sparring.engine.terms import tree_size
from sparring.envs.decisions import decisions_of
from sparring.prepare.order import take_decisions
from sparring.rewards.misses import misses_in
from sparring.rollout.reference import demonstrate
from sparring.segments import LossTerm


def calling(name, **arguments):
    call = {"id": name, "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "tool_calls": [call]}


def said(role, content):
    return {"role": role, "content": content}


def conversation(name="Ada"):
    return [
        said("user", "I want my money back."),
        said("assistant", "Who are you?"),
        said("user", name),
        calling("find_order", customer=name),
        said("tool", "41"),
        said("assistant", "Shall I refund order 41?"),
        said("user", "Yes."),
        calling("refund_order", order_id=41),
        said("tool", "ok"),
        said("assistant", "It is refunded."),
    ]


def logged(messages=None, name="log"):
    task = read_task({"messages": messages or conversation()}, "here")
    return task.model_copy(update={"id": name})


class Desk(Shop):
    def opening_hours(self, day: str = "today") -> str:
        raise AssertionError("no tool runs for a log")


def decide(number, replies, messages=None):
    arena = make_arena(Desk)
    whole = replace(ready(arena, logged(messages)), writes=frozenset(["refund_order"]))
    return play(replies, decisions_of(whole)[number], arena)


FIND, REFUND = '[find_order(customer="Ada")]', "[refund_order(order_id=41)]"


@pytest.mark.parametrize(
    ("number", "replies", "miss", "reward"),
    [
        (0, ["Your name, please?"], None, 1),
        (0, [FIND], "needless_call", 0),
        (0, [""], "wrong_reply", 0),
        (1, [FIND], None, 1),
        (1, ["[opening_hours()]", FIND], None, 1),
        (1, ["[opening_hours()]", "Hello."], "wrong_tool", 0),
        (1, ["Hello."], "no_call", 0),
        (1, ['[find_order(customer="Bo")]'], "invented_value", 0.25),
        (1, ['[find_order(customer="money")]'], "wrong_arguments", 0.25),
        (1, ['[find_order(customer="Ada"), find_order(customer="Bo")]'], "invented_value", 0.5),
        (1, ['[find_order(customer="Ada"), refund_order(order_id=41)]'], "unasked_write", 0),
        (1, ["[find_order(]"], "malformed_call", 0),
        (2, ["Refund number 41?"], None, 1),
        (2, ["Refund number 73?"], "invented_value", 0),
        (2, ["Done."], "unreported_result", 0),
        (2, [REFUND], "unasked_write", -1),
        (3, [REFUND], None, 1),
        (4, ["Order 41 is paid back."], None, 1),
    ],
)
def test_each_decision_is_judged_on_its_own(number, replies, miss, reward):
    episode = decide(number, replies)
    assert (episode.error, misses_in(episode)) == (None, [miss] if miss else [])
    assert (episode.success, episode.reward) == (miss is None, reward)


def test_a_later_call_of_the_turn_may_come_first_but_not_instead():
    messages = [
        said("user", "Find Ada and Bo."),
        *(m for n in ("Ada", "Bo") for m in (calling("find_order", customer=n), said("tool", n))),
    ]
    other = '[find_order(customer="Bo")]'
    swapped = decide(0, [other, FIND], messages)
    assert swapped.success
    assert [action.result.text for action in swapped.turns[0].actions] == ["Bo", "Ada"]
    assert not decide(0, [other, "Found."], messages).success


def test_a_default_may_be_written_out_or_left_out():
    for given, written in (({}, 'day="today"'), ({"day": "today"}, "")):
        messages = [said("user", "When?"), calling("opening_hours", **given)]
        assert decide(0, [f"[opening_hours({written})]"], messages).success
        assert not decide(0, ['[opening_hours(day="When")]'], messages).success


def test_decisions_share_one_tree_with_the_warm_start():
    arena = make_arena(Desk)
    whole = ready(arena, logged())
    taught = demonstrate(arena.template, whole).segments
    replies = [arena.template.read(segment.completion)[0] for segment in taught]
    assert replies == ["Who are you?", FIND, "Shall I refund order 41?", REFUND, "It is refunded."]
    parts = decisions_of(whole)
    played = [
        play([text], part, arena).segments[0] for text, part in zip(replies, parts, strict=True)
    ]
    assert played == taught == [demonstrate(arena.template, part).segments[0] for part in parts]
    assert tree_size([LossTerm(tuple(played), sum)]) == tree_size([LossTerm((taught[-1],), sum)])


def test_training_draws_every_decision_and_keeps_a_conversation_together():
    arena = make_arena(Desk)
    tasks = [ready(arena, logged(conversation(name), name)) for name in "ABC"]
    drawn = [one.task for start in range(0, 32, 4) for one in take_decisions(tasks, start, 4, 0)]
    assert len({task.id for task in drawn[:15]}) == len({task.id for task in drawn[15:30]}) == 15
    assert all(len({task.conversation for task in drawn[n : n + 5]}) == 1 for n in range(0, 30, 5))


def test_a_served_model_gets_the_logged_history_whatever_it_said(tmp_path):
    rows = [json.dumps({"messages": conversation(name)}) for name in ("Ada", "Bo", "Cy", "Di")]
    (tmp_path / "logs.jsonl").write_text("\n".join(rows))
    sparring.init(tmp_path / "project", logs=tmp_path / "logs.jsonl")
    with scripted_model(lambda _: "Number 41, or 99?") as (url, requests):
        overrides = {"model": url, "eval.samples": 2}
        score = sparring.evaluate(tmp_path / "project/agent.toml", overrides=overrides)
    longest = max((request["messages"] for request in requests), key=len)
    assert [m["content"] for m in longest[4:7]] == ["41", "Shall I refund order 41?", "Yes."]
    assert longest[4]["tool_call_id"] == longest[3]["tool_calls"][0]["id"]
    shares = ("tasks", "success", "right_calls", "right_silences", "invented_values")
    assert [score[key] for key in shares] == [1, 0, 0, 1, 1]
    assert (score["misses"], score["pass_k"]) == (
        {"invented_value": 6, "no_call": 4},
        {"1": 0, "2": 0},
    )


def test_prompts_with_calls_are_logs_whose_tools_lie_beside_them(tmp_path):
    tool = {"name": "Play", "description": "Play it.", "parameters": {"properties": {"song": {}}}}
    (tmp_path / "tools.json").write_text(json.dumps([tool]))
    rows = [
        {"prompt": f"Play {s}", "calls": [{"name": "Play", "arguments": {"song": s}}]}
        for s in "abcd"
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "tools.json" not in sparring.init(tmp_path, logs=tmp_path / "rows.jsonl")["files"]

    def runner(request):
        assert request["tools"][0]["function"]["description"] == "Play it."
        return [("Play", {"song": request["messages"][-1]["content"][-1]})]

    with scripted_model(runner) as (url, _):
        assert sparring.evaluate(tmp_path / "agent.toml", overrides={"model": url})["success"] == 1


@pytest.mark.parametrize(
    "methods",
    [{"continuation": True, "curriculum": True}, {"reward.kind": "decomposed", "env_tuning": True}],
)
def test_the_methods_train_on_logs(project, methods):
    state = {"orders": {"Ada": 41, "Bo": 41}}
    rows = [json.dumps({"messages": conversation(name), "state": state}) for name in ("Ada", "Bo")]
    for name in ("train", "test"):
        (project.parent / f"{name}.jsonl").write_text("\n".join(rows))
    overrides = {"reward.kind": "progress", "experts": True, "rollout.max_reply_tokens": 40}
    overrides |= {"sft.steps": 1, "train.steps": 3, "train.group_size": 2} | methods
    run = project.parent / "run"
    summary = sparring.train(project, out=run, overrides=overrides, progress=False)
    assert summary["eval"]["final"]["turns"]["right_calls"] == 4
    episodes = [e for path in run.glob("episodes/step-*") for e in sparring.read_episodes(path)]
    assert any(episode.origin == "expert" and episode.success for episode in episodes)
    assert all((e.task.log is None) == ("~" in e.task.id) for e in episodes)
