"""SAPO's parts: the worked examples, the bank and its files."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
from support.models import tiny_model, tiny_tokenizer
from support.playing import SOLUTION, one_turn, play

from sparring import InputError
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.chat.tips import Query
from sparring.engine.learner import Learner
from sparring.engine.policy import Policy
from sparring.engine.tree_scorer import TreeScorer
from sparring.methods.skills.bank import Bank
from sparring.methods.skills.files import (
    BUILT_IN_LESSONS,
    bank_of,
    format_bank,
    read_bank,
    read_lessons,
)
from sparring.methods.skills.leaks import quotes_an_answer
from sparring.methods.skills.losses import generator_loss, scorer_loss, skill_terms
from sparring.methods.skills.prompts import Written, telling_attempts
from sparring.methods.skills.retrieval import Ranker
from sparring.methods.skills.settings import SkillSettings
from sparring.methods.skills.similarity import Similarity, in_units
from sparring.methods.skills.skill import Skill, read_words
from sparring.methods.skills.utility import Evidence, measure
from sparring.segments import Segment

TEMPLATE = ChatTemplate(tiny_tokenizer(), ChatSettings(format="compact"))


def skill(name, **record):
    return Skill(title=name, when="always", principle="so", id=name, **record)


def similarity(**vectors):
    """Each text has the vector named by its first word, or else an axis of its own."""
    axes = {}

    def embed(text):
        name = text.split(".")[0]
        own = np.eye(32)[axes.setdefault(name, 31 - len(axes))]
        return np.pad(vectors[name], (0, 32 - len(vectors[name]))) if name in vectors else own

    return Similarity(embed)


def outcomes(successes):
    return [1.0] * successes + [0.0] * (4 - successes)


def unit(base, augmented):
    return measure(zip(map(outcomes, base), map(outcomes, augmented), strict=True))


def names(skills):
    return [one.id for one in skills]


def test_utility_is_the_mean_gain_with_its_error():
    assert [unit([b], [a]).utility for b, a in [(1, 3), (2, 2), (0, 2), (3, 2)]] == [
        0.5,
        0,
        0.5,
        -0.25,
    ]
    evidence = unit([1, 2, 0, 3], [3, 2, 2, 2])
    assert (evidence.utility, evidence.error) == pytest.approx((0.1875, 0.1804), abs=1e-4)
    assert evidence.utility - 1.645 * evidence.error == pytest.approx(-0.1093, abs=1e-4)
    assert (evidence.passes(0), evidence.passes(1.645)) == (True, False)


def test_a_useless_skill_passes_by_chance():
    chance = {unit([b], [a]): 0.0 for b in range(5) for a in range(5)}
    for base, augmented in itertools.product(range(5), repeat=2):
        chance[unit([base], [augmented])] += math.comb(4, base) * math.comb(4, augmented) / 256
    passing = {0: 0.0, 1.645: 0.0}
    for tasks in itertools.product(chance, repeat=4):
        evidence = sum(tasks, Evidence())
        for margin in passing:
            passing[margin] += evidence.passes(margin) * math.prod(map(chance.get, tasks))
    assert passing == pytest.approx({0: 0.4300, 1.645: 0.0575}, abs=1e-4)


def test_only_the_best_share_is_considered_and_only_if_it_is_new():
    bank = Bank(SkillSettings(), [skill("old")])
    for number, utility in enumerate([0.5, 0.3, 0.2, *[0.1] * 7]):
        bank.store(skill(f"s{number}"), Evidence(utility, 0.1, 4))
    near = {f"s{n}": [cosine, math.sqrt(1 - cosine**2)] for n, cosine in enumerate([0.8, 0.4, 0.1])}
    assert names(bank.promote(similarity(old=[1.0], **near))) == ["s1"]
    assert names(bank.having()) == ["old", "s1"]


@pytest.mark.parametrize(("utility", "loss"), [(0.25, 0.05), (-0.25, -0.5), (0, 0)])
def test_the_generator_loss_suppresses_harm_more_than_it_rewards_help(utility, loss):
    assert float(generator_loss(torch.tensor([-1.0, -3.0]), utility, 0.1)) == pytest.approx(loss)


def test_skills_rank_by_their_mean_log_probability():
    def logprobs(segments):
        return [
            torch.tensor([-0.5] * 6 if "long" in TEMPLATE.decode(s.completion) else [-1] * 2)
            for s in segments
        ]

    retriever = Ranker(SkillSettings(shown=1), similarity(), TEMPLATE, logprobs)
    assert names(retriever.retrieve([Query("q")], [skill("short"), skill("long")])[0]) == ["long"]


def test_the_scorer_loss_moves_only_the_student():
    teacher, student = (
        torch.tensor([p] * 3).log().requires_grad_() for p in ([0.8, 0.2], [0.5, 0.5])
    )
    (loss := scorer_loss(teacher, student)).backward()
    assert loss.item() == pytest.approx(0.1927, abs=1e-4)
    assert (teacher.grad, bool(student.grad.any())) == (None, True)


def test_a_skill_that_always_helps_has_utility_one():
    assert unit([0], [4]) == Evidence(1.0, 0.0, 1)


@pytest.mark.parametrize("scoring", [True, False])
def test_both_losses_reach_the_weights_as_the_formulas_say(scoring):
    policy, tokens = Policy(tiny_model()), (7, 8, 9)
    written = Written(Segment((1, 2, 3, 4), tokens), (1, 5))
    terms = skill_terms([(written, 0.5), (written, -0.25)], SkillSettings(scoring=scoring))
    found = Learner(policy, TreeScorer(policy, 100)).backward(terms)
    teacher, student = (
        policy.model(torch.tensor([context + tokens])).logits[0, -4:-1].log_softmax(-1)
        for context in ((1, 2, 3, 4), (1, 5))
    )
    divergence = (teacher.exp() * (teacher - student)).sum(-1).mean()
    expected = -(0.05 - 0.25) / 2 * teacher[range(3), tokens].mean() + scoring * divergence
    assert found == pytest.approx(expected.item(), rel=1e-4)


def test_the_reranker_chooses_from_the_shortlist_and_knows_what_it_has_chosen():
    def logprobs(segments):
        asked = [(TEMPLATE.decode(s.context), TEMPLATE.decode(s.completion)[7]) for s in segments]
        return torch.tensor(
            [[{"a": -3, "b": -1, "c": -9 if "- b." in p else -2, "d": 0}[n]] for p, n in asked]
        )

    near = similarity(q=[1.0], a=[0.9], b=[0.8], c=[0.7], d=[0.1])
    skills = list(map(skill, "dcba"))
    for scoring, expected in ((True, ["b", "a"]), (False, ["a", "b"])):
        settings = SkillSettings(shortlist=3, shown=2, scoring=scoring)
        [found] = Ranker(settings, near, TEMPLATE, logprobs).retrieve([Query("q")], skills)
        assert names(found) == expected


def test_a_candidate_is_not_promoted_beside_its_twin():
    bank = Bank(SkillSettings(promoted_share=1))
    for name, utility in (("a", 0.2), ("b", 0.4), ("c", 0.0)):
        bank.store(skill(name), Evidence(utility, 0.0, 4))
    assert names(bank.promote(similarity(a=[1.0], b=[1.0]))) == ["b"]


def test_evidence_adds_up_over_units_until_it_passes():
    bank, weak = Bank(SkillSettings(trials=3, margin=1.645)), unit([1, 2, 0, 3], [3, 2, 2, 2])
    for gain in (-0.9, 0.2):  # two units of one step
        bank.store(skill("harmful"), Evidence(gain, 0.1, 4))
    bank.dismiss()
    for _ in range(3):
        assert not bank.promote(similarity())
        bank.store(skill("weak"), weak)
    [kept] = bank.promote(similarity())
    assert (kept.units, kept.tasks, names(bank.having())) == (3, 12, ["weak"])
    assert (kept.utility, kept.error) == pytest.approx((weak.utility, weak.error / 3**0.5))


@pytest.mark.parametrize(("worth", "left"), [(None, "bc"), (lambda _: [-1, -3, -2], "ac")])
def test_without_validation_all_are_kept_up_to_the_capacity(worth, left):
    bank = Bank(SkillSettings(validation=False, capacity=2))
    for name in "abc":
        bank.store(skill(name), Evidence(-0.5, 0.1, 4))
    assert len(bank.promote(similarity())) == 3
    bank.prune(worth)
    assert names(bank.having("kept")) == list(left)


def test_a_skill_that_was_edited_is_not_overwritten_by_its_first_words():
    bank = Bank(SkillSettings(), [skill("a").model_copy(update={"principle": "edited"})])
    bank.store(skill("a"), Evidence(1.0, 0.0, 4))
    assert [(s.principle, s.status) for s in bank.having()] == [
        ("edited", "kept"),
        ("so", "candidate"),
    ]


def test_units_hold_similar_tasks_and_no_task_twice():
    kinds = np.array([0, 1, 0, 0, 1, 1])
    assert in_units("abacde", 1.0 * (kinds[:, None] == kinds), 2) == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(
    ("reply", "is_one"),
    [
        ("Title: A\nWhen: b\nDo: c", True),
        ("<think>Do: x</think>Sure!\n1. **Title:** A\n2. **When**: b\n- do:  c \n", True),
        ("Title: A\nDo: c", False),
        ("Title: A\nWhen:\nDo: c", False),
        ("Title: A\nWhen: b\nDo: c\n" * 2, False),
        ("Title: A\nWhen: b\nDo: " + "c" * 601, False),
    ],
)
def test_a_reply_must_hold_exactly_one_skill(reply, is_one):
    words = read_words(reply)
    assert (words and words.tip) == ("A. When: b. Do: c" if is_one else None)


@pytest.mark.parametrize(
    ("advice", "quotes"),
    [("say the Ilse varn", True), ("read Oslo", True), ("read Lyon", False), ("say no", False)],
)
def test_a_candidate_may_not_quote_answers(advice, quotes):
    named = one_turn("Who lives in Lyon?", answer="Ilse Varn")
    tasks = [named.model_copy(update={"evidence": ["Lyon", "Oslo"]}), one_turn(answer="no")]
    assert quotes_an_answer(read_words(f"Title: A\nWhen: b\nDo: {advice}"), tasks) == quotes


def test_the_writer_reads_failures_first_and_one_success():
    good, bad = play(SOLUTION), play(["[find_order(customer='Bo')]", "No."])
    first, second = telling_attempts([[good, bad], [good, bad], [good, good]], 2)
    assert first.endswith("Result: Error: KeyError: 'Bo'\nAgent: No.\nOutcome: failed")
    assert second.endswith("Outcome: passed")


def test_a_bank_reads_back_whole_and_from_a_sheet(tmp_path):
    skills = [skill("é", status="candidate", written_for=["t"]).tested(unit([1, 0], [3, 3]))]
    (path := tmp_path / "skills.json").write_text(format_bank(skills), encoding="utf-8")
    assert read_bank(path) == skills
    assert json.loads(path.read_bytes())[0]["interval"] == [0.201, 1.0]
    path.write_text(format_bank([]))
    assert read_bank(path) == []
    sheet = "\ufeffOur tips\r\n\r\nTitle;When;Principle;Notes\r\nA;b; c  d ;mine\r\n"
    (path := tmp_path / "tips.csv").write_text(sheet, encoding="utf-8")
    assert [(one.tip, one.status) for one in read_bank(path)] == [("A. When: b. Do: c d", "kept")]
    assert all(read_words(lesson.written) for lesson in read_lessons(BUILT_IN_LESSONS))


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"title": "A", "when": "b"}], "'principle' is missing"),
        ([{"title": "A", "when": "b", "principal": "c"}], "Did you mean 'principle'"),
        ([{"title": "A", "when": "b", "principle": "c"}] * 2, "item 2: it repeats"),
        ([], "has no skills"),
        ([{"format_version": 2}], "Upgrade Sparring"),
    ],
)
def test_a_wrong_bank_is_refused(tmp_path, records, message):
    (path := tmp_path / "skills.json").write_text(json.dumps(records))
    with pytest.raises(InputError, match=message):
        bank_of("model", path)
