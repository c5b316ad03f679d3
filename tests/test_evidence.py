"""The evidence reward, and HotpotQA's measures of an answer."""

import asyncio

import pytest

from sparring.evaluation.scores import summarize
from sparring.rewards.answers import exact_match, f1
from sparring.rewards.reward import make_reward
from sparring.rewards.scoring import Grader
from sparring.rewards.settings import RewardSettings
from sparring.types import Action, Call, Episode, PlayedTurn, Result, Task


def graded(searches, answer, evidence="abc", accepted="Oslo", holders=None, **settings):
    """Each search is the letters of the documents that it returns."""
    turns = [{"user": "Where?", "answer": accepted}]
    task = Task(turns=turns, evidence=list(evidence), answer_evidence=holders and list(holders))
    actions = [
        Action(Call(name="search", arguments={"query": f"q {ids}x"}), Result("", documents=[*ids]))
        for ids in searches
    ]
    episode = Episode(task, turns=[PlayedTurn(actions, answer)])
    reward = make_reward(RewardSettings(kind="evidence", **settings))
    asyncio.run(Grader(reward, checks_answers=True).grade(episode))
    return episode


@pytest.mark.parametrize(
    ("answer", "reward"), [("Oslo", 0.8333), ("Rome", 0.3333), ("", 0.3333), (None, 0)]
)
def test_half_is_for_coverage_and_half_for_the_answer(answer, reward):
    episode = graded(["ax", "ab"], answer)
    assert episode.reward == episode.progress == pytest.approx(reward, abs=1e-4)
    assert episode.success == (answer == "Oslo")


def test_exact_match_is_strict():
    assert exact_match("The Eiffel Tower!", ["eiffel tower"])
    assert not any(exact_match(given, ["eiffel tower"]) for given in ("tower", ""))


@pytest.mark.parametrize(
    ("given", "accepted", "em", "overlap"),
    [
        ("Yes.", ["yes"], True, 1),
        ("yes it is", ["yes"], False, 0),
        ("no", ["No Doubt"], False, 0),
        ("noanswer", ["noanswer given"], False, 0),
        ("No Doubt", ["doubt"], False, 2 / 3),
        ("Jean-Luc", ["jeanluc"], True, 1),
        ("Jean-Luc", ["jean luc"], False, 0),
        ("1,000", ["1000"], True, 1),
        ("A theatre, an anthem", ["theatre anthem"], True, 1),
        ("new new york", ["new york city"], False, 2 / 3),
        ("Daldry", ["Stephen David Daldry", "Stephen Daldry"], False, 2 / 3),
        ("stephen daldry", ["Stephen David Daldry", "Stephen Daldry"], True, 1),
        ("Malmo", ["Malmö"], False, 0),
        ("“Oslo”", ["Oslo"], False, 0),
        ("The The", ["the the"], True, 0),
    ],
)
def test_em_and_f1_follow_hotpotqa(given, accepted, em, overlap):
    assert (exact_match(given, accepted), f1(given, accepted)) == (em, pytest.approx(overlap))


def test_nothing_matches_an_answer_that_has_no_words_left():
    assert not any(exact_match(given, ["The The"]) for given in ("", ".", "a"))


def test_naming_the_evidence_does_not_find_it():
    assert graded([], "a b c <answer>Oslo</answer>").reward_parts == {"evidence": 0, "answer": 0.5}


def test_the_baselines_do_not_aim_at_the_whole_evidence():
    assert graded(["abc"], "Rome", evidence_weight=0).reward == 0
    earned = [
        graded(s, "Rome", per_document=True).reward for s in (["a"], "abc", ["a", "ab"], "aa")
    ]
    assert earned == [0.5, 0.5, 0.375, 0.25]


def test_scores_keep_bridges_and_guessable_answers_apart():
    episodes = [
        graded(["a", "a", "x"], "Oslo city", "ab", holders="b"),
        graded([], "yes", "ab", "yes", holders="ab"),
        graded(["a"], "Oslo", evidence=""),
    ]
    expected = {"evidence_recall": 0.25, "bridge_recall": 1, "answer_recall": 0, "searches": 1}
    expected |= {"em": 2 / 3, "em_yes_no": 1, "em_open": 0.5, "f1": 8 / 9}
    assert {key: summarize(episodes)[key] for key in expected} == pytest.approx(expected)
    assert episodes[2].reward == 1


def test_an_environment_may_give_numbers_as_ids_or_just_one():
    assert Result("", documents=[3, 7]).documents == ("3", "7")
    assert Result("", documents="a.md").documents == ("a.md",)
