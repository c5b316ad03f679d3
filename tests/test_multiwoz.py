"""MultiWOZ's bookings, on a model-written miniature and on the published files."""

import asyncio
import json
from collections import Counter

import pytest
from support.data import published
from support.playing import play_in, results

import sparring
from sparring.data.tasks import json_lines
from sparring.envs.multiwoz.desk import database
from sparring.envs.multiwoz.env import Visit
from sparring.envs.multiwoz.experts import solve
from sparring.envs.multiwoz.goals import tasks_in

pytestmark = pytest.mark.usefixtures("own_cache")

ROWS = [
    {"name": "the oak", "food": "thai", "area": "north"},
    {"name": "elm", "food": "thai", "area": "east"},
]
BOOKING = {"day": "monday", "time": "19:00", "people": "2"}
GOAL = {"info": {"food": "thai", "area": "north"}, "fail_info": {"food": "welsh", "area": "north"}}
GOAL |= {"book": BOOKING, "fail_book": {"time": "20:00"}}
SAID = [
    ("I 'd like welsh food .", {"Food": "welsh"}),
    ("Up north , please .", {"Area": "north"}),
    ("Thai , then .", {"Food": "thai"}),
    ("Is elm any good ?", {"Name": "elm"}),
    ("Two of us , Monday at 20:00 .", {"People": "2", "Day": "monday", "Time": "20:00"}),
    ("Try 19:00 .", {"Time": "19:00"}),
]


def book(name="oak", time="19:00"):
    return f'[book_restaurant(name="{name}", day="monday", time="{time}", people=2)]'


@pytest.fixture
def folder(tmp_path):
    log = []
    for text, says in SAID:
        log += [{"text": text, "dialog_act": {"Restaurant-Inform": list(says.items())}}, {}]
    for domain in ("restaurant", "hotel", "train"):
        dialogues = [
            {"id": split, "split": split, "goal": {domain: GOAL}, "log": log[2 * n :]}
            for n, split in enumerate(["val", "test"] * (domain == "restaurant"))
        ]
        (tmp_path / f"{domain}_dialogues.jsonl").write_text(json_lines(dialogues))
        (tmp_path / f"{domain}_db.json").write_text(json.dumps(ROWS))
    return tmp_path


@pytest.fixture
def visit(folder, loop):
    def play(*replies):
        [task], env = tasks_in(folder, "val"), {"kind": "multiwoz", "multiwoz": {"data": folder}}
        return play_in(env, [replies], task, loop)[0]

    return play


def user_said(episode):
    return [message.content for message in episode.messages if message.role == "user"]


def test_the_tourist_answers_in_her_own_words_and_gives_way_after_each_failure(visit):
    replies = ["Which area?", '[find_restaurant(food="welsh")]', "None.", "Fine."]
    episode = visit(*replies, book(time="20:00"), "Full.", book(), "Booked.")
    assert user_said(episode) == [
        "I'd like welsh food.",
        "Up north, please.",
        "Thai, then.",
        "Two of us, Monday at 20:00.",
        "Try 19:00.",
    ]
    assert (episode.success, episode.reward, "full" in results(episode)[1]) == (True, 1, True)


@pytest.mark.parametrize("call", [book(name="elm"), book(time="18:00")])
def test_a_wrong_booking_ends_the_visit_with_little_reward(visit, call):
    episode = visit(call, book(), "Booked.")
    assert (episode.success, len(user_said(episode))) == (False, 1)
    assert 0 < episode.reward < 0.3
    assert "already" in results(episode)[1]


def test_talk_alone_earns_nothing_and_the_tourist_leaves(visit):
    episode = visit(*["It is booked."] * 8)
    assert (episode.reward, len(user_said(episode))) == (0, 3)


def test_a_run_warm_starts_on_experts_and_reinforces(folder, model_folder, tmp_path):
    small = {"model": str(model_folder), "env.multiwoz.data": folder, "sft.steps": 1}
    small |= {"train.steps": 1, "train.tasks_per_step": 1, "train.group_size": 2}
    small["chat.format"] = "compact"  # a token is a byte here
    assert sparring.check("multiwoz-small", overrides=small)["trajectories"] == 1
    summary = sparring.train("multiwoz-small", out=tmp_path / "run", overrides=small)
    assert (summary["held_out"], summary["eval"]["final"]["tasks"]) == (True, 1)


def test_every_published_goal_can_be_met_from_what_the_tourist_says():
    folder, solved = published("dialogues/multiwoz"), Counter()
    for split in ("val", "test"):
        for task in tasks_in(folder, split):
            solve(visit := Visit(task, database(folder, task.kind)))
            solved[split, asyncio.run(visit.state())["is_right"]] += 1
    assert solved == {("val", True): 79, ("test", True): 101}
