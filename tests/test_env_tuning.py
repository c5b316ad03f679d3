"""The EnvTuning baseline, the binary reward and withheld tools."""

from functools import partial

import pytest
from support.playing import FIND, REFUND, REFUND_TASK, SOLUTION, make_arena, play, ready, results
from support.plugins import keeping
from support.runs import metrics

import sparring
from sparring.data.tasks import format_tasks
from sparring.methods.env_tuning.method import format_reward, hint
from sparring.rollout.reference import demonstrate
from sparring.types import Fault, Task

LATE_TOOL = Task(
    id="late",
    state=REFUND_TASK.state,
    turns=[
        {"user": "Refund Ada.", "calls": []},
        {"user": "Try now.", "calls": [FIND, REFUND], "new_tools": ["refund_order"]},
    ],
)


def test_the_format_reward_counts_readable_replies_and_clean_calls():
    replies = ["[find_order(Ada]", '[find_order(customer="Bo")]', *SOLUTION]
    assert format_reward(play(replies)) == pytest.approx(1.4667, abs=1e-4)
    assert format_reward(play(["Done."])) == 0


def test_the_four_stages(project):
    (project.parent / "train.jsonl").write_text(format_tasks([REFUND_TASK, LATE_TOOL]))
    overrides = {"env_tuning": True, "sft": False, "train.steps": 10, "train.checkpoint_every": 10}
    overrides |= {"rollout.max_reply_tokens": 40, "train.group_size": 2}
    sparring.train(project, out=project.parent / "run", overrides=overrides | keeping(steps := []))
    assert ["format" in one.episodes[0].reward_parts for one in steps] == [True] + [False] * 9
    assert [bool(one.rollouts[0].request.hint) for one in steps] == [False] + [True] * 6 + [
        False
    ] * 3
    assert [len(one.plan.pool) for one in steps] == [1] * 4 + [2] * 6


@pytest.mark.parametrize(
    ("reply", "advice"),
    [
        ("[refund(order_id=41)]", "try refund_order."),
        ('[refund_order(order="41")]', "usage is refund_order(order_id: int)"),
        ("[refund_order(41)]", "each argument by name"),
    ],
)
def test_a_hint_follows_the_error_and_leaves_the_result_alone(reply, advice):
    tools = ready(make_arena(), REFUND_TASK).tools
    episode = play([reply, *SOLUTION], hint=partial(hint, tools))
    told = [message.content for message in episode.messages if message.role == "tool"]
    assert (advice in told[0], told[1:], episode.success) == (True, ["41", "ok"], True)
    assert "Hint" not in results(episode)[0]


def test_a_run_moves_from_the_format_reward_to_its_own(project):
    (project.parent / "train.jsonl").write_text(format_tasks([REFUND_TASK, LATE_TOOL]))
    overrides = {"env_tuning": True, "reward.kind": "binary", "rollout.max_reply_tokens": 40}
    sparring.train(project, out=project.parent / "run", overrides=overrides, progress=False)
    parts = [list(line["reward_parts"]) for line in metrics(project.parent / "run")]
    assert parts == [["format"], ["success"], ["success"], ["success"]]
    with pytest.raises(sparring.InputError, match="curriculum=false"):
        sparring.check(project, overrides=overrides | {"curriculum": True})


def test_the_stages_begin_after_the_experts_steps(project):
    (project.parent / "train.jsonl").write_text(format_tasks([REFUND_TASK]))
    overrides = {"env_tuning": True, "reward.kind": "binary", "rollout.max_reply_tokens": 40}
    overrides |= {"sft": False, "experts.steps": 1, "train.steps": 2}
    sparring.train(project, out=(out := project.parent / "run"), overrides=overrides)
    found = [(line["expert_groups"], *line["reward_parts"]) for line in metrics(out)]
    assert found == [(1, "success"), (0, "format")]
    warnings = sparring.check(project, overrides=overrides | {"train.steps": 1})["warnings"]
    assert any("[env_tuning] begins after the experts' steps" in one for one in warnings)


def test_a_withheld_tool_is_neither_listed_nor_run_until_its_turn():
    arena = make_arena()
    early = play([SOLUTION[1], "I cannot.", *SOLUTION], LATE_TOOL, arena)
    assert (early.turns[0].actions[0].result.fault, early.progress) == (Fault.UNKNOWN_TOOL, 0.5)
    expert = demonstrate(arena.template, ready(arena, LATE_TOOL))
    played = play(["Done.", *SOLUTION], LATE_TOOL, arena)
    assert (played.success, played.segments) == (True, expert.segments)
    prompts = [arena.template.decode(segment.context) for segment in played.segments]
    assert ["refund_order(order_id: int)" in prompt for prompt in prompts] == [
        False,
        True,
        True,
        True,
    ]
    misspelt = LATE_TOOL.turns[1].model_copy(update={"new_tools": ["refund"]})
    with pytest.raises(sparring.InputError, match="'new_tools' lists the unknown tool 'refund'"):
        ready(arena, Task(turns=[misspelt]))
