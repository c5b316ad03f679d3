"""Runs with skills, and what is done with their banks."""

import json
from collections import Counter
from statistics import fmean

import openai
import pytest
import torch
from fastapi import Response
from support.commands import assert_refused, run
from support.methods import make_literate
from support.models import tiny_tokenizer
from support.plugins import keeping, plugged
from support.runs import metrics, outcome
from support.servers import scripted_model, serving

import sparring
from sparring.engine.batcher import Batcher
from sparring.engine.engine import Engine
from sparring.engine.sampling import LocalSampler
from sparring.methods.skills.files import BUILT_IN_LESSONS, bank_of
from sparring.methods.skills.utility import Evidence
from sparring.openai_api.gate import Gate
from sparring.runs.folder import RunFolder
from sparring.serving.deployment import find_deployment
from sparring.serving.routes import make_app
from sparring.types import Origin

TIP = "Title: Luck\nWhen: asked\nDo: try"
BANK = "title,when,principle\nOne,first,be brief\nTwo,second,be kind\n"


@pytest.fixture
def train(project, model_folder):
    (project.parent / "bank.csv").write_text(BANK)
    usual = {"sft": False, "train.steps": 2, "train.tasks_per_step": 2, "train.decay": False}
    usual["reward.kind"] = "support.methods:ByTips"
    skills = {"embedder": str(model_folder), "max_tokens": 4, "promote_every": 2, "shown": 1}
    usual |= {f"skills.{key}": value for key, value in skills.items()} | {"skills.similarity": 1}

    def start(name, changes=None, **options):
        out = project.parent / name
        sparring.train(
            project, out=out, overrides=usual | (changes or {}), progress=False, **options
        )
        return out

    return start


@pytest.fixture
def literate(monkeypatch):
    make_literate(monkeypatch)


def step_of(out, number):
    return sparring.read_episodes(out / f"episodes/step-{number:06d}.jsonl.gz")


def kept_in(out):
    return [one for one in bank_of(RunFolder(out).checkpoints.final()) if one.status == "kept"]


@pytest.mark.parametrize("writes", [True, False], ids=["candidates", "malformed"])
def test_a_step_samples_as_many_episodes_with_skills_as_without(train, request, writes):
    if writes:
        request.getfixturevalue("literate")
    out = train("run", {"train.steps": 1})
    assert metrics(out)[0]["rollouts"] == 2 * 4
    origins = Counter(episode.origin for episode in step_of(out, 1))
    assert origins == ({"base": 4, "augmented": 4} if writes else {"base": 8})
    assert metrics(out)[0]["skills"]["utility"] == (0.25 if writes else None)


@pytest.mark.usefixtures("literate")
@pytest.mark.parametrize("shared", [False, True])
def test_the_halves_differ_only_by_the_candidate_and_have_their_own_baselines(
    train, project, shared
):
    changes = {"skills.bank": str(project.parent / "bank.csv"), "skills.shared_baseline": shared}
    out = train("run", changes | {"train.steps": 1} | keeping(batches := []))
    halves = [[Origin.BASE] * 2, [Origin.AUGMENTED] * 2]
    expected = [halves[0] + halves[1]] if shared else halves
    assert [
        [episode.origin for episode in group.episodes] for group in batches[0].groups
    ] == expected * 2
    base, _, augmented, _ = step_of(out, 1)[:4]
    assert (len(base.tips), augmented.tips[:-1], base.task) == (1, base.tips, augmented.task)
    first, second = (tiny_tokenizer().decode(e.segments[0].context) for e in (base, augmented))
    assert second.startswith(first[: first.rindex("<|im_end|>")])
    assert "Tips" not in base.messages[0].content


@pytest.mark.usefixtures("literate")
def test_a_run_resumes_exactly_and_its_bank_goes_wherever_the_model_does(
    train, project, monkeypatch
):
    (project.parent / "test.jsonl").write_text('{"prompt": "Say a.", "answer": "a"}')
    changes = {"skills.promoted_share": 1, "skills.capacity": 2, "train.steps": 4}
    changes |= {"env.validation_tasks": None, "sft": {"steps": 1, "lessons_per_step": 1}}
    unbroken = train("a", changes)
    train("b", changes | {"train.steps": 3})
    out = train("b", changes, resume=True)
    assert outcome(out) == outcome(unbroken)
    assert (kept := kept_in(out)) == kept_in(unbroken)
    assert [(one.writer, one.utility, one.tasks) for one in kept] == [("policy", 0.25, 2)] * 2
    assert sum(line["skills"]["pruned"] for line in metrics(out)) == 2
    assert kept[0].title in (out / "report.html").read_text()

    file = RunFolder(out).checkpoints.final() / "skills.json"
    file.write_text(edited := file.read_text().replace('"try"', '"edited"'))
    assert sparring.evaluate(out)["progress"] == 0.25
    assert sparring.evaluate(out, overrides={"skills": False})["progress"] == 0
    assert "Do: edited" in run("chat", out, typed="Hello\n").stdout
    assert file.read_text() == edited

    sparring.export(out, folder := project.parent / "exported")
    assert "skills.json" in (folder / "README.md").read_text()
    prompts, sample = [], LocalSampler.sample
    monkeypatch.setattr(LocalSampler, "sample", lambda s, r: prompts.append(r) or sample(s, r))
    sampler, tips = (deployment := find_deployment(str(folder), {})).load(print)
    with (
        Batcher(sampler) as batcher,
        serving(make_app(deployment, batcher, Gate(None, 9999, True), print, tips)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client,
    ):
        hello = [{"role": "user", "content": "Hello"}]
        client.chat.completions.create(model="any", messages=hello, max_tokens=1)
    assert deployment.template.decode(prompts[0].context).count("Do: edited") == 1


def test_an_outside_writer_is_tested_over_several_units_and_sees_no_secret(train, project):
    task = {"prompt": "Use pin=4711.", "system": "It is 4711.", "answer": "x"}
    (project.parent / "train.jsonl").write_text("\n".join([json.dumps(task)] * 2))
    with scripted_model(lambda _: TIP) as (url, requests):
        changes = {"skills.writer.url": url, "skills.trials": 2, "skills.similarity": 0.99}
        out = train("run", changes | {"env.redact": ["pin"], "env.validation_tasks": None})
    [request], [kept] = requests, kept_in(out)
    assert "Outcome: failed" in request["messages"][-1]["content"]
    assert request["messages"][-2]["content"].startswith("Title: ")  # an example
    assert "4711" not in json.dumps(request)
    assert (kept.writer, kept.units, kept.step) == ("outside", 2, 1)


@pytest.mark.parametrize(("written_for", "units"), [("task-1~3", 2), ("other~3", 1)])
def test_a_trial_goes_on_after_its_variant_has_left_the_pool(train, project, written_for, units):
    skill = {"title": "A", "when": "b", "principle": "c", "status": "on_trial", "utility": 0.5}
    skill |= {"tasks": 2, "units": 1, "written_for": [written_for]}
    (bank := project.parent / "bank.json").write_text(json.dumps([skill]))
    changes = {"skills.bank": str(bank), "skills.trials": 3, "skills.similarity": 0.01}
    out = train("run", changes | {"train.steps": 1})
    assert [one.units for one in bank_of(RunFolder(out).checkpoints.last())] == [units]


def test_a_failing_or_quoting_writer_costs_only_its_candidate(train):
    replies = iter([Response(status_code=400), "Title: A\nWhen: b\nDo: say w, x, y or z"])
    with scripted_model(lambda _: next(replies)) as (url, _):
        lines = metrics(train("run", {"skills.writer.url": url}))
    found = [(m["rollouts"], m["skills"]["malformed"], m["skills"]["quoting"]) for m in lines]
    assert found == [(8, 1, 0), (8, 0, 1)]


def test_a_frozen_bank_is_only_used(train, project):
    changes = {"skills.bank": str(project.parent / "bank.csv"), "skills.frozen": True}
    out = train("run", changes | {"env.validation_tasks": None, "train.group_size": 3})
    assert {(e.origin, len(e.tips)) for e in step_of(out, 2)} == {("base", 1)}
    assert [one.title for one in kept_in(out)] == ["One", "Two"]
    assert sum(one.uses for one in kept_in(out)) == 4
    assert sparring.evaluate(out, overrides={"skills.frozen": False})["progress"] == 0.25


@pytest.mark.parametrize("count", [3, 50, pytest.param(300, marks=pytest.mark.slow)])
def test_units_leave_no_task_out_of_an_epoch(train, project, count):
    def plan(_, plan):
        drawn.extend(ready for start in range(0, count, 8) for ready in plan.take(plan, start, 8))
        return plan

    lines = (json.dumps({"prompt": f"Say {n}.", "answer": n}) for n in range(count))
    (project.parent / "train.jsonl").write_text("\n".join(lines))
    drawn = []
    train("run", {"train.steps": 1, "train.tasks_per_step": 4} | plugged(plan=plan))
    assert len({ready.task.id for ready in drawn}) == count


@pytest.mark.usefixtures("literate")
def test_experts_and_continuations_join_the_base_half_under_its_prompt(train, project):
    changes = {"skills.bank": str(project.parent / "bank.csv"), "train.steps": 1}
    out = train("run", changes | {"experts.always": True, "continuation": True})
    group = step_of(out, 1)[:5]
    origins = ["base", "augmented", "augmented", "continuation", "expert"]
    assert [episode.origin for episode in group] == origins
    assert len({group[n].segments[0].context for n in (0, 3, 4)}) == 1
    assert metrics(out)[0]["skills"]["utility"] == fmean(len(e.tips) - 1 for e in group[1:3]) / 4


@pytest.mark.parametrize(("mode", "success", "asked"), [("react", 0, 1), ("reflexion", 1, 5)])
def test_react_asks_for_thoughts_and_reflexion_tries_again(project, mode, success, asked):
    def answer(request):
        said = request["messages"][-1]["content"]
        if "attempt failed" in said and len(requests) == 2:
            return Response(status_code=400)  # which costs only that critique
        return "Say a." if "attempt failed" in said else "a" if "- Say a." in said else "b"

    (project.parent / "test.jsonl").write_text('{"prompt": "Guess.", "answer": "a"}')
    with scripted_model(answer) as (url, requests):
        score = sparring.evaluate(
            project, overrides={"model": url, "eval.mode": mode, "reward.kind": "binary"}
        )
    assert (score["success"], len(requests)) == (success, asked)
    assert "Thought:" in requests[0]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("train.group_size=5", "halves each group"),
        ("train.tasks_per_step=6", "multiple of 'skills.unit'"),
        ("skills.bank=absent.json", "absent.json"),
        ("skills.embedder=./absent", "skills.embedder"),
    ],
)
def test_what_cannot_work_is_refused(project, setting, words):
    assert_refused(run("check", project, "--set", "skills=true", "--set", setting), words)


@pytest.mark.parametrize(
    ("ending", "weight", "expected"), [("", None, 0.1), ("", 2, 2), ("a,b,c,d,e\n", None, 1)]
)
def test_lessons_in_form_alone_weigh_less_than_the_calls(
    train, project, monkeypatch, ending, weight, expected
):
    def noting(_, terms):
        losses.extend(term.loss(-torch.ones(len(term.segments[0].completion))) for term in terms)
        return 0.0

    losses, copy = [], project.parent / "lessons.csv"
    copy.write_text(BUILT_IN_LESSONS.read_text() + ending)
    monkeypatch.setattr(Engine, "backward", noting)
    sft = {"steps": 1, "lessons": str(copy), "lesson_weight": weight}
    train("run", {"sft": sft, "train.steps": 0})
    assert sum(losses) == pytest.approx(1 + expected)


@pytest.mark.usefixtures("literate")
@pytest.mark.parametrize(("helps", "tested"), [(True, [1] * 6), (False, [1, 1, 0, 1, 0, 1])])
def test_a_writer_that_finds_nothing_gets_fewer_rollouts(train, monkeypatch, helps, tested):
    monkeypatch.setattr(Evidence, "passes", lambda *_: helps)
    changes = {"skills.patience": 2, "skills.promote_every": 1, "train.steps": 6}
    lines = metrics(train("run", changes))
    assert [line["skills"]["tested"] for line in lines] == tested
    assert {line["rollouts"] for line in lines} == {8}
