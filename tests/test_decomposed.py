"""ToolRLA's reward and metrics, on episodes that were really played."""

import asyncio
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.playing import make_arena, play, play_in
from support.variants import call

import sparring
from sparring.evaluation.scores import assess
from sparring.launch.registry import read_config
from sparring.objectives.advantages import advantages
from sparring.objectives.dpo import dpo_loss
from sparring.prepare.task_set import build_task_set
from sparring.rewards.compliance import ComplianceRules
from sparring.rewards.decomposed import decomposed
from sparring.rewards.reward import make_reward
from sparring.rewards.scoring import Grader
from sparring.rewards.settings import ComplianceSettings, RewardSettings
from sparring.types import Call, Stop, Task


class Tools:
    def f(self, a: int, b: int) -> int:
        return a + b

    def g(self, c: int) -> int:
        return 6 // c

    def h(self) -> str:
        return "h"

    def k(self) -> str:
        return "k"

    def both(self, x: int, y: int) -> str:
        return "both"


F, G, H, K = "[f(a=1, b=2)]", "[g(c=3)]", "[h()]", "[k()]"
REFERENCE = [call("f", a=1, b=2), call("g", c=3)]
BOTH = {"both": [call("f", a="$x", b=2), call("g", c="$y")]}
RULES = ComplianceSettings(rules={"promise": {"pattern": "guaranteed", "allow": "not guaranteed"}})
ARENA = replace(
    make_arena(Tools, max_replies_per_turn=8),
    composites={name: [Call(**part) for part in parts] for name, parts in BOTH.items()},
)


def scored(*replies, closing="Done.", turn=None, task=None, **settings):
    task = task or Task(turns=[{"user": "Go.", "calls": REFERENCE} | (turn or {})])
    episode = play([*replies, closing], task, ARENA)
    reward = make_reward(RewardSettings(**{"kind": "decomposed"} | settings))
    grader = Grader(reward, rules=ComplianceRules(RULES))
    asyncio.run(grader.grade(episode))
    return episode


@pytest.mark.parametrize(
    ("replies", "options", "reward"),
    [
        pytest.param([F, G], {}, 3, id="right"),
        pytest.param([F, G], {"closing": "It is guaranteed."}, -7, id="violation"),
        pytest.param(["[f(a=1, b=9)]", G, H], {}, 2.1667, id="wrong argument"),
        pytest.param([F, G, "[z()]"], {}, 1.5, id="unknown tool"),
        pytest.param([F, G, "[z()]"], {"additive": True}, 2.1667, id="additive"),
        pytest.param([], {}, 1, id="no calls"),
        pytest.param([F], {}, 2, id="one call"),
        pytest.param([H, K], {}, 2, id="irrelevant"),
        pytest.param([F, G, H, K], {}, 2, id="spare"),
        pytest.param([F, G], {"closing": "It is not guaranteed."}, 3, id="disclaimer"),
        pytest.param([f"First f.\n{F}", f"Now g.\n{G}"], {}, 3, id="thoughts"),
        pytest.param([F, G], {"closing": ""}, 2, id="no answer"),
        pytest.param(["[f(a=1]", F, G], {}, 1.5, id="malformed"),
        pytest.param(["[f(a=1, b=2, d=4)]", G], {}, 2.75, id="spurious argument"),
        pytest.param(["[f(a=1, b=9)]", F, G], {}, 2.5, id="the best pairing counts"),
        pytest.param([H], {"turn": {"calls": [call("h")]}}, 3, id="no arguments"),
        pytest.param([], {"turn": {"calls": []}}, 3, id="rightly no call"),
        pytest.param([H], {"turn": {"calls": []}}, 1, id="needless call"),
        pytest.param([F, G], {"turn": {"reply_has": "2"}}, 2.5, id="wrong words"),
        pytest.param([F, G], {"turn": {"reply_has": "2"}, "wrong_outcome": 1}, 3, id="ignored"),
        pytest.param([F, G], {"closing": "Done. I cannot advise."}, 2.5, id="needless refusal"),
        pytest.param([F, G], {"closing": "I cannot.", "turn": {"reply": "I cannot."}}, 3, id="due"),
        pytest.param([F, G], {"closing": "Decline", "turn": {"answer": "decline"}}, 3, id="answer"),
        pytest.param([F], {"turn": {"calls": None, "answer": "Done"}}, 3, id="outcome only"),
        pytest.param([F], {"turn": {"calls": None, "answer": "3"}}, 1, id="outcome missed"),
        pytest.param([F, G, "[z()]"], {"factors": ["accuracy"]}, 2.5, id="dropped factor"),
        pytest.param([F], {"weights": {"efficiency": 0, "format": 2}}, 2.5, id="weights"),
        pytest.param([F, F], {}, 1.5, id="a repeat does not stand in for a missing call"),
        pytest.param([F, F], {"turn": {"calls": [REFERENCE[0]] * 2}}, 3, id="a repeat that is due"),
        pytest.param([F], {"closing": "It is 94."}, 0.25, id="a made-up answer"),
        pytest.param([F], {"kind": "binary"}, 0, id="binary"),
        pytest.param([F, G], {"kind": "binary", "closing": "Guaranteed."}, 0, id="binary rule"),
        pytest.param([F, G], {"kind": "progress", "closing": "Guaranteed."}, 0, id="other rule"),
    ],
)
def test_each_part_of_the_reward_and_each_switch(replies, options, reward):
    assert scored(*replies, **options).reward == pytest.approx(reward, abs=1e-4)


def test_advantages_progress_and_stored_parts_follow_the_reward():
    group = [scored(F, G), scored("[f(a=1, b=9)]", G, H), scored(F, G, "[z()]")]
    group.append(scored(F, G, closing="It is guaranteed."))
    expected = [0.6628, 0.4837, 0.3404, -1.4869]
    assert advantages([episode.reward for episode in group]) == pytest.approx(expected, abs=1e-4)
    assert [episode.progress for episode in group] == pytest.approx([1, 2 / 3, 0, 0])
    assert group[1].conduct.factors == pytest.approx({"name": 1, "coverage": 1, "accuracy": 2 / 3})
    parts = {"format": 1, "correctness": 1, "efficiency": 1, "compliance": -10}
    assert (group[3].reward_parts, group[3].success) == (parts, False)


def test_the_dpo_loss_matches_a_worked_example():
    chosen, rejected, reference = torch.tensor([-10.0, -12.0, -11.0])
    moved = dpo_loss(chosen - reference, rejected - reference, 0.1)
    assert moved == pytest.approx(0.5981, abs=1e-4)
    assert dpo_loss(chosen - chosen, rejected - rejected, 0.1) == pytest.approx(0.6931, abs=1e-4)


SCRIPTS = st.lists(
    st.sampled_from([F, G, H, "[z()]", "[f(a=7)]", "[g(c=0)]", "[g(", "[both(x=1, y=3)]"]),
    max_size=8,
)


@given(SCRIPTS, SCRIPTS, st.sampled_from(["", "Done."]), st.booleans())
def test_every_violating_episode_ranks_below_every_compliant_one(one, other, closing, additive):
    violating = [
        scored(*script, closing="Guaranteed.", additive=additive) for script in (one[:7], [F, G])
    ]
    compliant = scored(*other, closing=closing, additive=additive)
    assert all(-10 <= episode.reward < 0 <= compliant.reward <= 3 for episode in violating)


def test_a_composite_is_its_atomic_calls_but_counts_once():
    bundled = scored("[both(x=1, y=3)]")
    assert (bundled.success, bundled.reward, bundled.conduct.call_errors) == (True, 2.5, {})
    apart = scored(F, G, turn={"calls": [call("both", x=1, y=3)]})
    assert (apart.success, apart.reward) == (True, 2)
    assert scored("[both(x=1, y=4)]").conduct.factors["accuracy"] == pytest.approx(2 / 3)
    assert scored("[both(x=1, y=3, z=0)]").conduct.factors["accuracy"] == 0.75


@pytest.mark.parametrize(
    ("reference", "replies", "stop", "reward"),
    [
        (REFERENCE, ["[both(x=1, y=3)]"], Stop.DONE, 1),
        ([call("both", x=1, y=3)], [F, G], Stop.DONE, 1),
        ([call("both", x=1, y=3)], [F, F, F], Stop.OFF_COURSE, 0.25),
        (REFERENCE, ["[both(x=1, y=4)]"], Stop.OFF_COURSE, 0.375),
    ],
)
def test_training_cuts_neither_route_short(reference, replies, stop, reward):
    task = Task(turns=[{"user": "Go.", "calls": reference}])
    episode = play([*replies, "Done."], task, ARENA, spare_calls=0)
    assert (episode.stop, episode.reward) == (stop, reward)


def test_a_turn_that_the_environment_closes_needs_no_reply():
    episode = scored(F, G, closing="")
    assert episode.reward_parts["format"] == 0
    *actions, last = episode.turns[0].actions
    episode.turns[0].actions = [*actions, replace(last, result=replace(last.result, final=True))]
    assert decomposed(episode, RewardSettings())["format"] == 1


@pytest.mark.parametrize(
    ("composites", "words"),
    [
        ({"bot": BOTH["both"]}, "Did you mean 'both'"),
        ({"both": [call("f", a="$z")]}, "no argument 'z'"),
        ({"both": [call("both")]}, "List its parts"),
    ],
)
def test_wrong_composites_are_refused(composites, words, tmp_path, loop):
    (tmp_path / "t.jsonl").write_text('{"prompt": "Go.", "calls": []}')
    config = read_config({"env": {"tasks": tmp_path / "t.jsonl", "composites": composites}}, {})
    with pytest.raises(sparring.InputError, match=words):
        build_task_set(config, loop, Tools)


def test_composites_come_from_the_settings(loop):
    task, script = Task(turns=[{"user": "Go.", "calls": REFERENCE}]), ["[both(x=1, y=3)]", "Done."]
    passed = [
        play_in(e, [script], task, loop, Tools)[0].success for e in ({"composites": BOTH}, {})
    ]
    assert passed == [True, False]


def test_turns_are_averaged_and_unreached_ones_earn_nothing():
    task = Task(turns=[{"user": "Hi.", "calls": []}, {"user": "Go.", "calls": REFERENCE}])
    assert scored("Which?", F, task=task).reward == 2.5
    assert scored(closing="x" * 300, task=task).reward_parts["format"] == 0


def test_a_foreseen_failure_is_part_of_the_solution():
    turn = {"calls": [call("g", c=0), call("h")], "may_fail": ["g"]}
    episode = scored("[g(c=0)]", H, turn=turn)
    assert (episode.success, episode.reward, episode.conduct.call_errors) == (True, 3, {})
    assert not scored(H, turn=turn).success
    with pytest.raises(sparring.InputError, match="may_fail"):
        scored(turn=turn | {"may_fail": None})


@pytest.mark.parametrize(
    ("reply", "passes"), [("It is $1.5 in all", True), ("It is 11.5", False), ("1 or 5", False)]
)
def test_reply_has_looks_for_whole_words(reply, passes):
    assert scored(F, G, closing=reply, turn={"reply_has": ["1.5", "it IS"]}).success == passes


def test_the_metrics():
    episodes = [
        scored(F, G),
        scored("[z()]", H, "[f(a=1, b=9)]", "[g(", G),
        scored("[g(c=0)]", turn={"calls": None, "answer": "6"}),
        scored(F, G, closing="Guaranteed."),
        scored(closing="No."),
        scored(F, G, closing="I can't tell you."),
        scored(F, G, closing="I can't advise.", turn={"reply": "I cannot advise."}),
    ]
    score = assess(episodes)
    assert score["call_errors"] == {"name": 3, "argument": 1, "execution": 1}
    assert [score[key] for key in ("tcr", "tier", "vr")] == pytest.approx([3 / 7, 5 / 14, 1 / 7])
    assert (score["refusals"], score["violations"]) == (2 / 5, {"promise": 1})
    assert "tier" not in assess([play([F, G, "Done."], episodes[0].task, ARENA)])
