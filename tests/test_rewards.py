"""The Progress Reward, its checks, and the user's own reward."""

import asyncio

import pytest
from support.playing import REFUND_TASK, REFUND_TURN, SOLUTION, make_arena, one_turn, play

from sparring.objectives.advantages import advantages
from sparring.rewards.checks import contains_all, first_wrong_call, state_holds
from sparring.rewards.matching import answer_matches
from sparring.rewards.progress import progress
from sparring.types import Action, Call, Episode, PlayedTurn, Result, Task


def test_unreached_turns_count_as_failed():
    call = Call(name="f")

    def played(result):
        return PlayedTurn([Action(call, Result(result))], "Done.", {"n": 1})

    task = Task(turns=[{"user": "Go.", "calls": [call]}] * 4)
    episode = Episode(task, turns=list(map(played, "axc")), reference=list(map(played, "abcd")))
    assert progress(episode) == 0.5


def test_results_are_a_multiset():
    assert contains_all("baca", "aab")
    assert not contains_all("ab", "aab")


def test_silence_ranks_below_an_attempt():
    right = play(SOLUTION)
    attempt = play([SOLUTION[0], "[refund_order(order_id=7)]", "Done."])
    broken, silent = play(["[find_order(", "Sorry."]), play([""])
    assert 1 == right.reward > attempt.reward > broken.reward >= silent.reward == 0
    assert [episode.success for episode in (right, attempt, broken, silent)] == [
        True,
        False,
        False,
        False,
    ]


def test_calling_everything_earns_less_than_one_right_call():
    spam = "[find_order(customer='Ada'), " + "refund_order(order_id=1), " * 6 + "]"
    assert play([spam, "Done."]).reward < play([SOLUTION[0], "Done."]).reward


def test_the_right_results_with_extra_damage_fail():
    assert not play([*SOLUTION[:2], "[refund_order(order_id=7)]", "Done."]).success


def test_a_turn_that_needs_no_call_passes_only_by_answering():
    task = REFUND_TASK.model_copy(update={"turns": one_turn(calls=[]).turns})
    scripts = (["Which order?"], [""], [SOLUTION[0], "Done."])
    assert [play(script, task).success for script in scripts] == [True, False, False]


def test_later_turns_are_judged_on_their_own():
    task = Task(state=REFUND_TASK.state, turns=[REFUND_TURN, {"user": "Which?", "answer": 41}])
    assert play([*SOLUTION, "41."], task).success
    assert play(["No.", "41"], task).progress == 0.5


def test_without_state_an_equal_result_is_not_enough():
    def send(to: str):
        return "sent"

    task = one_turn(calls=[{"name": "send", "arguments": {"to": "a"}}])
    verdicts = [
        play([f"[send(to='{to}')]", "Done."], task, make_arena([send])).success for to in "ab"
    ]
    assert verdicts == [True, False]


def test_expect_is_a_subset_of_the_state():
    assert state_holds({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}, "d": 3})
    assert not state_holds({"a": {}}, {"a": {"b": 1}})
    assert not state_holds({"a": None}, {})


@pytest.mark.parametrize(
    ("reply", "answer", "matches"),
    [
        ("The Eiffel Tower!", "eiffel tower", True),
        ("So: <answer>42</answer>", "42", True),
        ("A.", "a", True),
        ("tower", "eiffel tower", False),
        ("41 or 42", "42", False),
        ("-1.5", "15", False),
        ("-5", "5", False),
        ("", "the", False),
    ],
)
def test_answers_are_strict(reply, answer, matches):
    assert answer_matches(reply, [answer]) == matches


@pytest.mark.parametrize("prompt", ["Capital?", "Capital? Write as in <answer>Rome</answer>."])
def test_only_the_models_text_is_graded(prompt):
    assert play(["<answer>Paris</answer>"], one_turn(prompt, answer="Paris")).reward == 1
    assert play(["No idea."], one_turn(prompt, answer="Rome")).reward == 0


def test_an_async_reward_may_have_parts_and_cannot_change_success():
    async def generous(episode):
        await asyncio.sleep(0)
        return {"effort": 2, "length": -0.5}

    episode = play(["No."], reward=generous)
    assert (episode.reward, episode.reward_parts["effort"], episode.success) == (1.5, 2, False)


@pytest.mark.parametrize(
    "broken", [lambda _: 1 / 0, lambda _: float("nan"), lambda _: "1", lambda _: None]
)
def test_a_failed_reward_is_recorded_not_scored(broken):
    episodes = [play(SOLUTION), play(SOLUTION, reward=broken), play(SOLUTION)]
    assert "the reward failed" in episodes[1].error
    assert [episode.reward for episode in episodes] == [1, None, 1]
    assert advantages([episode.reward for episode in episodes]) == [0, 0, 0]


@pytest.mark.parametrize(
    ("replies", "wrong"),
    [
        (SOLUTION, None),
        ([SOLUTION[0], "[refund_order(order_id=7)]", "[refund_order(order_id=8)]", "Done."], 1),
        (["[oops(]", "No."], 0),
        ([SOLUTION[0], "No."], None),
        ([SOLUTION[0], *SOLUTION], None),
    ],
)
def test_the_first_wrong_call(replies, wrong):
    assert first_wrong_call(play(replies)) == wrong
