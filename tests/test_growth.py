"""Variants of logged conversations. The conversations here are model-written."""

import json
import random
import re
from datetime import date
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.data import published
from support.methods import refund
from support.playing import make_arena, one_turn, ready
from support.runs import outcome
from support.talks import (
    AGAIN,
    FIELDS,
    LIMA,
    OSLO,
    SYSTEM,
    TOOLS,
    catalogue_of,
    grower,
    logs_project,
    talk,
)

import sparring
from sparring.chat.openai_format import tool_entry
from sparring.data.logs import as_messages, read_logs
from sparring.data.tasks import json_lines, read_tasks
from sparring.envs.declared import argument_fault
from sparring.envs.replay import PreparedTask
from sparring.growth import edits
from sparring.growth.assent import reword_assent
from sparring.growth.grower import Grower
from sparring.growth.layouts import relaid
from sparring.growth.mentions import date_spellings, find, usual_spellings
from sparring.growth.reading import read
from sparring.growth.redrawing import draw_changes, rewrite
from sparring.growth.seeds import as_logged
from sparring.types import Call, Tool


def redrawn(log, seed, *others):
    catalogue, rng = catalogue_of([log, *others], TOOLS), random.Random(seed)
    reading = read(log, SYSTEM, catalogue)
    return rewrite(reading, draw_changes(reading, catalogue, rng), catalogue, rng)


def meant(text):
    tables = date_spellings(date(2019, 3, 1), is_today=True), usual_spellings()
    return [mention.spelling.value for mention in find(text, *tables)]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (
            "this Sunday, next Monday or Friday next week",
            ["2019-03-03", "2019-03-04", "2019-03-08"],
        ),
        ("the day after tomorrow, or 9th of this month", ["2019-03-03", "2019-03-09"]),
        ("quarter to 1 in the afternoon, 12 pm or 12:10 am", ["12:45", "12:00", "00:10"]),
        ('6 o"clock in the evening for two', ["18:00", "2"]),
        ("$12, 3.5 stars, 555-12-3 and someone", []),
    ],
)
def test_dates_times_and_counts_are_read_as_people_say_them(text, values):
    assert meant(text) == values


@given(st.integers())
def test_a_new_value_reaches_the_words_the_calls_the_results_and_the_replies(seed):
    ask, search, found, offer, wish, call, result, reply = redrawn(OSLO, seed, LIMA)
    made, row = call.calls[0].arguments, json.loads(found.content)
    assert (ask.content, search.calls[0].arguments) == ("I want a table in Lima.", {"city": "Lima"})
    assert (row["name"], row["stop"], made["name"]) == ("Blue Owl", "Lima Station", "Blue Owl")
    assert offer.content == f"Blue Owl is by Lima Station, and costs ${row['price']}."
    assert meant(wish.content) == [str(made["people"]), made["day"], made["time"]]
    assert meant(reply.content) == [str(made["people"]), made["time"]]
    assert (json.loads(result.content), made["people"] != 3) == (made, True)
    assert not re.search(r"(1|one) people|\bon (today|tomorrow|next|this)", wish.content)


@pytest.mark.parametrize(
    ("said", "arguments"),
    [
        ("A table, please.", {"people": 2, "day": "2019-03-01"}),  # defaults that nobody said
        ("Somewhere in the capital.", {"city": "Oslo"}),
        ("March 6th, so Wednesday.", {"day": "2019-03-06"}),
        ("For dinner at 7:30 pm.", {"time": "19:30"}),
        ("On March 6th at 7:30 pm.", {"start": "2019-03-06T19:30"}),
        ("On March 6th.", {"day": "06/03/2019"}),
        ("Two nights from March 6th.", {"day": "2019-03-06", "until": "2019-03-08"}),
        ("In Oslo.", {"city": "Oslo", "country": "NO"}),
        ("Say that I am in Oslo.", {"city": "Oslo", "note": "I am in Oslo"}),
        ("I was born on 1980-05-02.", {"day": "1980-05-02", "seen": "0001-01-01"}),
    ],
)
def test_a_value_stays_if_it_is_not_understood_or_another_follows_from_it(said, arguments):
    log = talk(said, ("book", arguments))
    assert redrawn(log, 0, OSLO, LIMA) == log


def test_equal_counts_are_told_apart_by_their_nouns():
    beds = {"type": "object", "properties": {"beds": FIELDS["people"], "baths": FIELDS["people"]}}
    log = talk("I need two bedrooms and 2 baths.", ("rent", {"beds": 2, "baths": 2}))
    catalogue, drawn = catalogue_of([log], [Tool(name="rent", parameters=beds)]), set()
    for rng in map(random.Random, range(10)):
        reading = read(log, "", catalogue)
        said, call = rewrite(reading, draw_changes(reading, catalogue, rng), catalogue, rng)
        assert meant(said.content) == list(map(str, call.calls[0].arguments.values()))
        drawn.add(tuple(call.calls[0].arguments.values()))
    assert any(beds != baths for beds, baths in drawn)


def edited(edit, log=OSLO):
    catalogue = catalogue_of([OSLO, LIMA], TOOLS)
    return edit(read(log, SYSTEM, catalogue), catalogue, random.Random(0))


def test_a_withheld_value_is_asked_for_before_the_call():
    first, question, answer, *rest = edited(edits.withhold)
    assert (first.content, question.content) == ("I want a table.", "What is the city?")
    assert ("Oslo" in answer.content, rest) == (True, OSLO[1:])


def test_a_correction_ends_on_the_value_that_is_used():
    first, *rest = edited(edits.correct, OSLO[:4])
    assert (re.findall("Lima|Oslo", first.content), rest) == (["Lima", "Oslo"], OSLO[1:4])


def test_a_failed_call_is_repeated_only_when_the_user_asks():
    _, call, error, apology, consent, *rest = edited(edits.fail_once, OSLO[:4])
    assert (error.content[:6], apology.calls, consent.role) == ("Error:", [], "user")
    assert [call, *rest[1:]] == rest == OSLO[1:4]


def test_a_request_that_a_tool_might_serve_is_never_declined():
    tools = [
        Tool(name="all", description="poem capital letter router return football heating plumber")
    ]
    catalogue = catalogue_of([OSLO], tools)
    reading = read(OSLO, SYSTEM, catalogue)
    asked = {
        edits.ask_the_unserved(reading, catalogue, random.Random(n))[0].content for n in range(20)
    }
    assert asked == {"How do I get a wine stain out?", "Send my sister some flowers."}


def test_an_opening_is_spliced_on_with_the_values_of_what_follows():
    catalogue = catalogue_of([OSLO, AGAIN], TOOLS)
    opening, rest = (read(log, SYSTEM, catalogue) for log in (AGAIN, OSLO))
    first, *others = edits.splice(opening, rest, catalogue, random.Random(0))
    assert (first.content, others) == ("A table in Oslo, please.", OSLO[1:])


def test_a_step_branches_from_one_conversation_and_teaches_its_start_once():
    growing = grower(OSLO, LIMA, AGAIN)
    families = [growing.grow(growing.seeds[:1], seed) for seed in range(8)]
    assert families == [growing.grow(growing.seeds[:1], seed) for seed in range(8)]
    branches = [
        (f[0].task, one.task)
        for f in families
        for one in f
        if any(e.weight == 0 for e in one.task.log)
    ]
    for whole, branch in branches:
        assert branch.id.startswith(f"{whole.id}~")
        assert [entry.content for entry in branch.log[:3]] == [e.content for e in whole.log[:3]]
        assert not any(entry.is_decision for entry in branch.log[:3])
    last_calls = [branch.log[-1].calls[0] for _, branch in branches]
    assert {(call.name, "garden" in call.arguments) for call in last_calls} == {
        ("book", False),
        ("find", True),
    }


def test_agreement_is_reworded_and_all_else_that_the_user_says_stays():
    log = talk(
        "Yes, a table.",
        ("find", {}),
        {},
        "Oslo?",
        "Yes, that's fine. Is it far?",
        "No.",
        "Fine, but later.",
        "OK.",
    )
    variants = [reword_assent(log, random.Random(seed)) for seed in range(20)]
    assert {(one[0].content, one[6].content) for one in variants} == {
        (log[0].content, log[6].content)
    }
    assert all(one[4].content.endswith(" Is it far?") for one in variants)
    assert len({one[4].content for one in variants}) > 10


def test_no_english_is_added_to_another_language():
    growing = grower(talk("Et bord nær Oslo.", ("find", {"city": "Oslo"}), {}, "Ja."))
    assert {len(growing.variant(growing.seeds[0], n).task.log) for n in range(100)} == {4}


@given(st.integers())
def test_another_layout_of_the_tools_takes_the_same_calls(seed):
    [tool, _] = relaid(TOOLS, seed)
    assert tool.parameters["properties"].keys() == FIELDS.keys()
    assert argument_fault(tool, OSLO[5].calls[0]) is None
    assert argument_fault(tool, Call(name="find", arguments={"city": "Oslo", "people": 9}))


def test_a_few_logs_are_grown_by_default_and_alike_in_every_run(tmp_path, model_folder):
    def train(name, **overrides):
        overrides = {"sft.steps": 2, "sft.grow": True, "train.steps": 0} | overrides
        sparring.train(config, out=tmp_path / name, overrides=overrides, resume=True)
        return outcome(tmp_path / name)

    config = logs_project(tmp_path, model_folder, OSLO, LIMA) | {"sft": {}}
    assert (
        sparring.check(config)["sft_steps"]
        > sparring.check(config, overrides={"sft.grow": False})["sft_steps"]
    )
    assert train("grown") == train("again") != train("plain", **{"sft.grow": False})


@pytest.mark.parametrize("service", ["buses_1", "homes_1", "restaurants_1"])
def test_most_of_peoples_conversations_give_variants(service):
    logs = list(read_logs(published(f"dialogues/sgd/{service}/train.jsonl")).values())[:16]
    growing = Grower([PreparedTask(one.task_with_log, "", one.tools, []) for one in logs])
    variants = [growing.variant(one, 0).task.log != one.task.log for one in growing.seeds]
    assert sum(variants) >= 15


def test_a_value_that_is_also_said_in_another_spelling_stays():
    log = talk("In the center of Oslo.", ("find", {"city": "Oslo"}), {"name": "centre"}, "OK.")
    log += talk("Book it.", ("book", {"city": "Oslo", "name": "centre"}), {}, "Booked.")
    drawn = [redrawn(log, seed, OSLO, LIMA)[5].calls[0].arguments for seed in range(10)]
    assert {one["name"] for one in drawn} == {"centre"}
    assert {one["city"] for one in drawn} == {"Lima", "Oslo"}


def found(*cities):
    return [talk(f"Find one in {city}.", ("find", {"city": city}), {}, "No.") for city in cities]


def test_a_common_value_stays_common_and_a_rare_one_stays_rare():
    logs = found("Oslo", "Oslo", "Oslo", "Oslo", "Lima")
    drawn = [redrawn(logs[n % 5], n, *logs[: n % 5], *logs[n % 5 + 1 :]) for n in range(200)]
    assert 0.6 < fmean(log[1].calls[0].arguments["city"] == "Oslo" for log in drawn) < 0.9


def test_a_number_that_cannot_be_placed_holds_no_other_value():
    said = talk("Rio, 3 or so.", ("book", {"city": "Rio", "people": 3}), {}, "Booked.")
    drawn = [redrawn(said, seed, LIMA)[1].calls[0].arguments for seed in range(20)]
    assert {(one["city"], one["people"]) for one in drawn} == {("Lima", 3)}


def test_names_that_never_repeat_are_crossed_into_new_ones():
    first, *others = found("Port Vila", "New Haven", "Cape Town")
    drawn = [redrawn(first, seed, *others) for seed in range(40)]
    cities = [log[1].calls[0].arguments["city"] for log in drawn]
    assert {"New Haven", "Cape Haven", "New Town"} <= set(cities)
    assert [log[0].content for log in drawn] == [f"Find one in {city}." for city in cities]


def test_a_number_that_is_also_written_onto_a_word_stays():
    def drawn(reply):
        log = talk("A table for 4 people.", ("book", {"people": 4}), {}, reply)
        return {redrawn(log, seed)[1].calls[0].arguments["people"] for seed in range(10)}

    assert (drawn("Booked for 4people."), drawn("Booked for 4 people.")) == ({4}, {1, 2, 3})


def test_a_task_is_grown_as_its_log_unless_it_has_an_answer():
    tasks = [ready(make_arena(), refund(name, 4107)) for name in ("Ada", "Omar")]
    variant = Grower(tasks).variant(as_logged(tasks[0]), 0)
    said, find, found, refunding, *_ = variant.task.log
    assert ("Omar" in said.content, find.calls[0].arguments) == (True, {"customer": "Omar"})
    assert refunding.calls[0].arguments["order_id"] == int(found.content) != 4107
    question = ready(make_arena(), one_turn("Is Ada in?", answer="yes"))
    assert Grower(tasks).grow([question], 0, relays=False) == [question]


def test_the_curriculum_grows_logs_whose_tools_cannot_run(tmp_path, model_folder):
    tools = list(map(tool_entry, TOOLS))
    logs = [{"messages": as_messages(log), "tools": tools} for log in (OSLO, LIMA)]
    (tmp_path / "logs.jsonl").write_text(json_lines(logs))
    sparring.init(tmp_path / "p", logs=tmp_path / "logs.jsonl")
    table = {"hard_below": 0, "retire_below": 0, "injection": 1, "cooldown": 0, "window": 4}
    overrides = {"model": str(model_folder), "curriculum": table, "sft": False}
    overrides |= {"train": {"steps": 2, "tasks_per_step": 8, "group_size": 2}}
    overrides |= {"rollout.max_context_tokens": 2000}
    config = tmp_path / "p/agent.toml"
    sparring.synth(config, tmp_path / "new.jsonl", count=2, overrides=overrides)
    for task in read_tasks(tmp_path / "new.jsonl").values():
        assert task.log not in (OSLO, LIMA)
        assert [t.user for t in task.turns] == [e.content for e in task.log if e.role == "user"]
    summary = sparring.train(config, out=tmp_path / "run", overrides=overrides)
    assert summary["curriculum"]["injected"] > 0
