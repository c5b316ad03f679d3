"""Other right routes, and what the agent says."""

import pytest
from support.playing import FIND, REFUND, REFUND_TASK, SOLUTION, Shop, make_arena, play

from sparring.evaluation.scores import assess
from sparring.rewards.grounding import Sources, leaves_unreported
from sparring.rewards.misses import misses_in
from sparring.types import Action, Call, Result, Stop, Task

LOOK, PAY = SOLUTION[:2]


class Desk(Shop):
    def list_orders(self, most: int = 5) -> list[str]:
        return list(self.orders)[:most]


def task(*turns):
    return Task(state={"orders": {"Ada": 41, "Bo": 52}}, turns=list(turns))


def trained(replies, played=REFUND_TASK, tools=Desk):
    return play(replies, played, make_arena(tools), spare_calls=0)


@pytest.mark.parametrize(
    "replies",
    [
        ["[list_orders()]", LOOK, PAY],
        [LOOK, LOOK, PAY, "[list_orders()]"],
        ['[find_order(customer="ada")]', LOOK, PAY],
        ["[find_order(]", LOOK, "[refund_order()]", PAY],
    ],
    ids=["extra read", "reads again", "retry after an error", "retry after slips"],
)
def test_a_harmless_detour_is_not_cut_short_and_earns_it_all(replies):
    episode = trained([*replies, "Done."])
    assert (episode.stop, episode.reward) == (Stop.DONE, 1)


def test_circles_and_unasked_writes_are_cut_short():
    assert len(trained([LOOK] * 6).turns[0].actions) == 4
    assert trained([PAY], task({"user": "Ada's?", "calls": [FIND]})).stop == Stop.OFF_COURSE


def test_independent_writes_may_come_in_any_order():
    other = {"name": "refund_order", "arguments": {"order_id": 52}}
    both = task({"user": "Refund 41 and 52.", "calls": [REFUND, other]})
    second = "[refund_order(order_id=52)]"
    assert trained([second, PAY, "Done."], both).reward == 1
    assert not trained([second, second, "Done."], both).success
    assert not trained([second, PAY, PAY, "Done."], both).success


def test_a_default_written_out_is_the_same_call_even_without_state():
    def send(to: str, urgent: bool = False):
        return "sent"

    sending = Task(
        turns=[{"user": "Tell a.", "calls": [{"name": "send", "arguments": {"to": "a"}}]}]
    )
    verdicts = [
        trained([f"[send(to='a', urgent={urgent})]", "Done."], sending, [send]).reward
        for urgent in (False, True)
    ]
    assert verdicts[0] == 1 > verdicts[1]


def test_where_the_reference_asks_a_read_is_a_miss_and_a_write_is_worse():
    asking = task({"user": "Refund 41, maybe.", "calls": [], "reply": "Are you sure?"})
    episodes = [play(replies, asking) for replies in (["Sure?"], [LOOK, "Hm."], [PAY, "Done."])]
    assert [episode.reward for episode in episodes] == [1, 0, -1]
    score = assess(episodes)
    assert (score["right_calls"], score["right_silences"]) == (None, pytest.approx(1 / 3))
    assert score["unasked_writes"] == pytest.approx(1 / 3)
    assert score["misses"] == {"needless_call": 1, "unasked_write": 1}


@pytest.mark.parametrize(
    ("reply", "misses"),
    [
        ("That is order 41.", []),
        ("That is order 14.", ["invented_value"]),
        ("Done.", ["unreported_result"]),
        ("", ["wrong_reply"]),
    ],
)
def test_a_result_is_reported_as_it_is(reply, misses):
    episode = play([LOOK, reply], task({"user": "Ada's?", "calls": [FIND], "reply": "It is 41."}))
    assert (misses_in(episode), episode.success) == (misses, not misses)
    assert assess([episode])["right_calls"] == 1


def test_a_sum_that_the_reference_makes_is_no_invention():
    doubling = task({"user": "Twice Ada's?", "calls": [FIND], "reply": "It makes 82."})
    assert [play([LOOK, f"{n}."], doubling).success for n in (82, 83)] == [True, False]


SOURCE = (
    '{"rent": "3650", "at": "17:15", "rate": 0.034, "pi": 31.4159, "cents": 1999, "to": "a@b.org"}'
)


@pytest.mark.parametrize(
    ("reply", "invented"),
    [
        ("$3,650.00, or 3.650 euros", []),
        ("At 5:15 pm, for 2, at 3.4%", []),
        ("About 31.42, or $19.99. Write to A@b.org.", []),
        ("$3,560 at 5:45", ["5:45", "3,560"]),
        ("Write to c@b.org, or see https://b.org/x.", ["c@b.org", "https://b.org/x"]),
        ("About 31.5", ["31.5"]),
    ],
)
def test_reworded_values_are_not_invented(reply, invented):
    assert Sources([SOURCE]).lacking_in_reply(reply) == invented


@pytest.mark.parametrize(
    ("reply", "unreported"),
    [("Try Akiko's.", False), ("I found three.", False), ("In Oslo, you say?", True)],
)
def test_any_new_part_of_a_result_reports_it(reply, unreported):
    result = Result("""{"count": 3, "rows": [{"name": "Akiko's", "city": "Oslo"}]}""")
    action = Action(Call(name="find", arguments={"city": "Oslo"}), result)
    assert leaves_unreported(reply, "I found 3.", action, "Food?") == unreported
