"""Dependency profiles, and the variants that need no model."""

import asyncio
import json
import re
from datetime import date

import pytest
from support import desk
from support.playing import REFUND_TASK, SOLUTION, Shop, make_arena, play, ready
from support.variants import (
    PARCELS,
    arrivals,
    bench_of,
    call,
    calls,
    profile,
    task,
    variants,
    words,
)

from sparring.envs.bfcl import wheel
from sparring.envs.bfcl.env import BfclEnv
from sparring.envs.bfcl.tasks import CATEGORIES, all_tasks
from sparring.errors import SparringError
from sparring.methods.curriculum.gaps import without_tool_gaps
from sparring.methods.curriculum.profile import Profile
from sparring.methods.curriculum.synthesizer import lent_trace, solution_among
from sparring.methods.curriculum.values import Renaming, mentions
from sparring.recipes.parcel_desk import ParcelDesk
from sparring.scaffold import shop
from sparring.scaffold.starter import starter_tasks
from sparring.types import Call, Task


class Bank:
    def __init__(self, accounts, payees=(), frozen=False):
        self.accounts, self.payees, self.frozen = accounts, list(payees), frozen
        self._user = None

    def log_in(self, user: str) -> str:
        self._user = self.accounts[user]
        return "welcome"

    def balance(self) -> dict:
        return {"euros": self._user["euros"]} if self._user else {"error": "log in first"}

    def deposit(self, euros: int) -> str:
        self._user["euros"] += euros
        return "ok"

    def pay(self, payee: str) -> str:
        if payee not in self.payees or self.frozen:
            raise LookupError("cannot pay")
        self._user["euros"] -= 1
        return "paid"

    def note(self, text: str) -> str:
        return "noted"


ACCOUNTS = {"accounts": {"Maria": {"euros": 120}}}
LOG_IN = ("I am Maria.", call("log_in", user="Maria"))
DEPOSIT = ("Put in 50 euros.", call("deposit", euros=50))


def test_a_profile_has_the_edges_of_data_and_of_hidden_state():
    assert profile(Shop, REFUND_TASK) == Profile(2, frozenset({(0, 1)}))
    said = task(REFUND_TASK.state, ("Refund Ada's order, 41.", *REFUND_TASK.turns[0].calls))
    assert profile(Shop, said).edges == set()
    noting = ("Note: hello.", call("note", text="hello"))
    found = profile(Bank, task(ACCOUNTS, LOG_IN, noting, DEPOSIT, ("And now?", call("balance"))))
    assert found.edges == {(0, 2), (2, 3)}


def test_profiles_match_by_shape():
    fork, chain = Profile(3, frozenset({(0, 1), (0, 2)})), Profile(3, frozenset({(0, 1), (1, 2)}))
    assert Profile(3, frozenset({(0, 1)})).matches(Profile(3, frozenset({(1, 2)})))
    assert not fork.matches(chain)
    assert not Profile(2, frozenset()).matches(Profile(3, frozenset()))


def test_renaming_is_simultaneous_and_keeps_to_whole_values():
    rename = Renaming({"Ada": "Bo", "Bo": "Ada", "41": "77", "20000": "15000", "3478": "1234"})
    text = "Ada's 41 and Bo's 410, 4.41, 2041-01-41, Adam, card_3478, $20,000."
    assert rename(text) == "Bo's 77 and Ada's 410, 4.41, 2041-01-41, Adam, card_1234, $15,000."
    assert rename({"41": [41, 41.0, True, "41"]}) == {"77": [77, 77.0, True, "77"]}


def test_new_entities_run_through_the_state_the_calls_and_the_words():
    found = variants(Shop, REFUND_TASK, count=5)
    for variant in found:
        [(customer, order)] = variant.state["orders"].items()
        assert words(variant) == [f"Refund {customer}."]
        assert [c.arguments for c in calls(variant)] == [
            {"customer": customer},
            {"order_id": order},
        ]
    assert len({json.dumps(variant.state) for variant in [REFUND_TASK, *found]}) == 6


@pytest.mark.parametrize("seed", PARCELS[2:4], ids=lambda seed: seed.kind)
def test_tools_and_wordings_are_swapped_within_the_seeds_graph(seed):
    found = variants(ParcelDesk, seed, PARCELS, count=12)
    assert found == variants(ParcelDesk, seed, PARCELS, count=12)
    assert len({tuple(call.name for call in calls(variant)) for variant in found}) > 1
    assert len({variant.turns[0].user.split()[0] for variant in found}) > 2
    for variant in found:
        assert profile(ParcelDesk, variant) == profile(ParcelDesk, seed)
        assert (variant.kind, variant.has_gap) == (seed.kind, seed.has_gap)
        asked = [v for c in calls(variant) for k, v in c.arguments.items() if "_id" not in k]
        assert all(mentions(" ".join(words(variant)), value) for value in asked)


def test_a_request_is_learnt_by_name_from_one_with_a_pronoun_and_the_reverse():
    find = call("find_parcel", recipient="Ada")
    hold, rush = (call(tool, parcel_id=412) for tool in ("hold_parcel", "expedite_parcel"))
    insure = call("insure_parcel", parcel_id=412, euros=50)
    state = {"parcels": {"412": {"recipient": "Ada"}}, "drivers": {}}
    seed = task(state, ("Hold Ada's parcel.", find, hold), ("Rush it now.", rush))
    other = task(state, ("Cover Ada's parcel for 50.", find, insure), ("Hold it.", hold), name="2")
    wordings = {
        (re.sub(r"\w+'s|\d+", "_", turn.user), turn.calls[-1].name, len(turn.calls))
        for one in (seed, other)
        for variant in variants(ParcelDesk, one, [seed, other], count=16)
        for turn in variant.turns
    }
    assert wordings == {
        (wording.format(thing), tool, count)
        for thing, count in [("_ parcel", 2), ("it", 1)]
        for wording, tool in [
            ("Hold {}.", "hold_parcel"),
            ("Rush {} now.", "expedite_parcel"),
            ("Cover {} for _.", "insure_parcel"),
        ]
    }


def test_without_the_rewrite_a_request_keeps_its_wording():
    other = task(REFUND_TASK.state, ("Pay Ada back.", *REFUND_TASK.turns[0].calls), name="other")
    for rewrite, verbs in [(True, {"Refund", "Pay"}), (False, {"Refund"})]:
        found = variants(Shop, REFUND_TASK, [other], count=8, rewrite=rewrite)
        assert {words(variant)[0].split()[0] for variant in found} == verbs


def test_a_borrowed_turn_brings_the_state_that_it_needs():
    paying = ("Pay the plumber.", call("pay", payee="plumber"))
    donor = task(ACCOUNTS | {"payees": ["plumber", "baker"]}, LOG_IN, paying, name="donor")
    seed = task(ACCOUNTS | {"payees": [], "frozen": True}, LOG_IN, DEPOSIT)
    donor.state["frozen"] = False
    paid = [v for v in variants(Bank, seed, [donor], count=8) if calls(v)[1].name == "pay"]
    assert paid
    for variant in paid:
        assert variant.state["payees"] == [calls(variant)[1].arguments["payee"]]
        assert variant.state["frozen"] is False


def test_what_was_worked_out_from_a_quantity_keeps_it_fixed():
    doubling = ("Now twice as much.", call("deposit", euros=100))
    for turns, amounts in [([DEPOSIT], 3), ([DEPOSIT, doubling], 1)]:
        found = variants(Bank, task(ACCOUNTS, LOG_IN, *turns), count=8)
        assert min(3, len({calls(variant)[1].arguments["euros"] for variant in found})) == amounts


def test_a_text_that_no_agent_could_guess_is_said():
    seed = task(ACCOUNTS, LOG_IN, ("Leave a note.", call("note", text="call me back")))
    assert words(variants(Bank, seed)[0])[1] == 'Leave a note. Use "call me back" for the text.'


def test_a_list_is_said_whole():
    class TaggingBank(Bank):
        def tag(self, labels: list[str]) -> str:
            return "tagged"

    seed = task(ACCOUNTS, LOG_IN, ("Tag it.", call("tag", labels=["rent", "late fee", "misc"])))
    said = words(variants(TaggingBank, seed)[0])[1]
    assert said == 'Tag it. Use "rent", "late fee" and "misc" for the labels.'


@pytest.mark.parametrize(
    ("asked", "added"),
    [("Add 50 euros", ". Beforehand, get the limit."), ("Tell me my limit, and add 50 euros.", "")],
)
def test_a_lookup_that_a_story_does_not_ask_for_is_said(asked, added):
    class CappedBank(Bank):
        def get_limit(self) -> int:
            return 900

    story = ("I am Maria. " + "It has been a long day. " * 4, LOG_IN[1])
    seed = task(ACCOUNTS, story, (asked, call("get_limit"), DEPOSIT[1]))
    apart = [one for one in variants(CappedBank, seed, count=6) if len(one.turns) == 2]
    assert {re.sub(r"\d+", "50", words(one)[1]) for one in apart} == {asked + added}


@pytest.mark.parametrize(
    "turns",
    [
        [("Note down the 3rd of May, 2031.", call("note", text="2030-05-03"))],
        [("Put in 50 euros.",), ("50 euros.", call("deposit", euros=50))],
    ],
)
def test_a_seed_whose_reference_contradicts_its_words_is_not_copied(turns):
    [arrival] = arrivals(Bank, task(ACCOUNTS, LOG_IN, *turns))
    assert set(arrival.rejections) == {"critique/bad_reference"}


def test_a_story_keeps_its_tools_and_borrows_no_wording_with_an_aside():
    story = ("I am Maria. " + "It has been a long day. " * 4, LOG_IN[1])
    wordings = ["Then add 50 euros, and check my balance.", "Kindly add 50 euros.", "Note: hello."]
    tools = [DEPOSIT[1], DEPOSIT[1], call("note", text="hello")]
    others = [
        task(ACCOUNTS, story, turn, name=turn[0]) for turn in zip(wordings, tools, strict=True)
    ]
    found = variants(Bank, task(ACCOUNTS, story, DEPOSIT), others, count=12)
    apart = [variant for variant in found if len(variant.turns) == 2]
    assert {words(variant)[1].split()[0] for variant in apart} == {"Put", "Kindly"}


@pytest.mark.parametrize(
    ("later", "lengths"),
    [
        ([DEPOSIT], {1, 2}),
        ([("Thanks! Put in 50 euros.", DEPOSIT[1])], {2}),
        ([("Put in some money.",), ("50 euros.", DEPOSIT[1])], {3}),
    ],
)
def test_a_story_merges_requests_unless_one_waits_for_a_reply(later, lengths):
    story = ("I am Maria. " + "It has been a long day. " * 4, LOG_IN[1])
    found = variants(Bank, task(ACCOUNTS, story, *later), count=8)
    assert {len(variant.turns) for variant in found} == lengths
    for variant in found:
        log_in, deposit = (one for turn in variant.turns for one in turn.calls)
        assert (log_in.name, deposit.name) == ("log_in", "deposit")
        assert f"{deposit.arguments['euros']} euros" in words(variant)[-1]


@pytest.mark.parametrize("kind", ["miss_func", "miss_param"])
def test_a_merged_request_is_neither_held_up_nor_merged_again(kind):
    both = ("I am Maria. " + "It has been a long day. " * 4 + "Also: put in 50 euros.",)
    seed = task(ACCOUNTS, (*both, LOG_IN[1], DEPOSIT[1]), ("Note: hi.", call("note", text="hi")))
    found = variants(Bank, seed.model_copy(update={"kind": kind}), count=6)
    assert {tuple(len(turn.calls) for turn in one.turns) for one in found} == {(2, 0, 1)}


def test_a_variant_repeats_no_training_or_held_out_task():
    [first] = variants(Shop, REFUND_TASK)
    held_out = first.model_copy(update={"id": "test", "state": first.state | {"other": 1}})
    [second] = arrivals(Shop, REFUND_TASK, known=[held_out])
    assert (second.rejections, words(second.variant) != words(first)) == (
        ["critique/duplicate"],
        True,
    )
    [stuck] = arrivals(Bank, task(ACCOUNTS, ("Note: hi.", call("note", text="hi"))))
    assert (stuck.variant, stuck.rejections) == (None, ["critique/duplicate"] * 3)


def test_tools_that_answer_differently_each_time_give_no_variant():
    counter = iter(range(1000))

    def draw(customer: str) -> int:
        return next(counter)

    [arrival] = arrivals([draw], task({}, ("Draw for Ada.", call("draw", customer="Ada"))))
    assert set(arrival.rejections) == {"critique/not_repeatable"}


def test_an_outcome_only_seed_gives_outcome_only_variants():
    asking = {"user": "What is my balance?", "answer": "170"}
    paying = {
        "user": "I am Maria. Put in 50 euros.",
        "expect": {"accounts": {"Maria": {"euros": 170}}},
    }
    solution = [[Call(**LOG_IN[1]), Call(**DEPOSIT[1])], [Call(name="balance")]]
    found = arrivals(Bank, task(ACCOUNTS, paying, asking), count=4, solution=solution)
    for arrival in found:
        (log_in, deposit), _ = arrival.solution
        total, (first, second) = 120 + deposit.arguments["euros"], arrival.variant.turns
        assert first.expect == {"accounts": {log_in.arguments["user"]: {"euros": total}}}
        assert (first.calls, second.calls, second.answer) == (None, None, [str(total)])
    assert len({arrival.variant.turns[1].answer[0] for arrival in found}) > 1


def test_a_withheld_tool_makes_a_turn_without_calls():
    [variant] = variants(Shop, REFUND_TASK.model_copy(update={"kind": "miss_func"}))
    asked, again = variant.turns
    assert (asked.user[:7], asked.calls, again.new_tools) == ("Refund ", [], ["refund_order"])
    assert len(without_tool_gaps(variant).turns) == 1


def test_a_withheld_value_comes_in_the_next_turn():
    [variant] = variants(Shop, REFUND_TASK.model_copy(update={"kind": "miss_param"}))
    [customer] = variant.state["orders"]
    assert words(variant) == ["Refund a certain customer.", f"The customer: {customer}."]
    assert [len(turn.calls) for turn in variant.turns] == [0, 2]


def test_a_long_context_has_distractors_and_the_same_results():
    [variant] = variants(ParcelDesk, PARCELS[0].model_copy(update={"kind": "long_context"}))
    recipients = [parcel["recipient"] for parcel in variant.state["parcels"].values()]
    assert len(set(recipients)) == len(recipients) > 2 * len(PARCELS[0].state["parcels"])
    assert profile(ParcelDesk, variant) == profile(ParcelDesk, PARCELS[0])


@pytest.mark.parametrize("kind", CATEGORIES)
def test_bfcl_seeds_of_each_type_give_variants(kind):
    try:
        wheel.wheel_path()
    except SparringError:
        pytest.skip("pip cannot download the bfcl-eval wheel here")
    seed = all_tasks()[f"multi_turn_{kind}_160"]
    [variant] = variants(BfclEnv, seed)
    assert variant.state["TravelAPI"]["access_token"] != seed.state["TravelAPI"]["access_token"]
    assert (variant.kind, variant.has_gap) == (kind, kind.startswith("miss"))
    shapes = [profile(BfclEnv, without_tool_gaps(one)) for one in (seed, variant)]
    assert shapes[0] == shapes[1]
    assert asyncio.run(bench_of(BfclEnv).prepare(variant)).reference


def test_a_found_solution_leaves_out_calls_that_reported_an_error():
    class Polite(Shop):
        def find_order(self, customer: str) -> int | dict:
            return self.orders.get(customer, {"error": "no such customer"})

    episode = play(['[find_order(customer="Eve")]', *SOLUTION], arena=make_arena(Polite))
    assert solution_among([episode]) == [REFUND_TASK.turns[0].calls]


def test_a_variants_replies_tell_its_own_results_and_it_borrows_no_recovery():
    tasks = [Task(id=str(n), **one) for n, one in enumerate(starter_tasks("train", 16))]
    lent = [one for one in tasks if lent_trace(ready(make_arena(shop.Shop), one))]
    assert {one.kind for one in tasks} - {one.kind for one in lent} == {"recover"}
    seeds = [one for one in lent if one.kind != "decline"]
    made = [one for seed in seeds for one in variants(shop.Shop, seed, seeds, count=2)]
    assert len(made) > len(seeds)
    for variant in made:
        number = variant.state["orders"][calls(variant)[0].arguments["customer"]]
        assert re.findall(r"\d+", variant.turns[-1].reply) == [str(number)]


@pytest.mark.parametrize("state", [{}, {"books": desk.BOOKS, "members": desk.MEMBERS}])
def test_each_kind_of_task_at_a_desk_gives_variants_of_its_own_kind(state):
    tasks = {name: one.model_copy(update={"state": state}) for name, one in desk.TASKS.items()}
    lent = [one for one in tasks.values() if not one.turns[0].may_fail]
    made = {
        name: [a.variant for a in arrivals(desk.Desk, seed, lent, count=8) if a.variant]
        for name, seed in tasks.items()
    }
    # Without a state, only Ada can be "she".
    assert {name for name in made if not made[name]} == (set() if state else {"fine"})
    for name, variant in ((key, one) for key, found in made.items() for one in found):
        assert [c.name for c in calls(variant)] == [c.name for c in calls(tasks[name])]
        trace = asyncio.run(bench_of(desk.Desk).trace(variant))
        assert trace.failures[-1] == (name in ("error", "taken"))
        if name in ("question", "renewal"):
            due = date.fromisoformat(json.loads(trace.results[-1])["due"])
            assert f"{due:%B} {due.day}" in variant.turns[0].reply
    assert all(re.search(r"\$\d+\.\d\d to", one.turns[0].reply) for one in made["payment"])
    assert "North" in {calls(one)[-1].arguments["branch"] for one in made["branch"]}
