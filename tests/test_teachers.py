"""A second model's wordings and conversations, and the judge that checks them."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest
from support.commands import assert_refused, run
from support.servers import scripted_model
from support.talks import LIMA, OSLO, SYSTEM, TOOLS, grower, logs_project, talk

import sparring
from sparring.growth.judge import BlindJudge
from sparring.growth.writer import Unusable, Writer
from sparring.llm import Completion
from sparring.types import Call

ASKED = talk("A table with a garden in Oslo, in Frogner.", ("find", {"city": "Oslo"}), {}, "Yes.")


@pytest.mark.parametrize(
    ("made", "agrees"),
    [
        ([("find", {"city": "oslo", "people": 2})], True),
        ([("find", {"city": "Oslo", "name": "Nobody Said This"})], True),
        ([("find", {"city": "Oslo", "name": "Frogner"})], False),
        ([("find", {"city": "Lima"})], False),
        ([("find", {})], False),
        ([("book", {"city": "Oslo"})], False),
        ([("find", {"city": "Oslo"}), ("book", {"city": "Oslo"})], False),
        ([("unknown", {})], False),
        ([], False),
    ],
)
def test_the_judge_sees_no_call_and_must_make_the_same_one(made, agrees):
    async def decide(messages, tools):
        assert [message.role for message in messages] == ["system", "user"]
        return [Call(name=name, arguments=arguments) for name, arguments in made]

    assert (asyncio.run(BlindJudge(decide, SYSTEM, TOOLS).complaint(ASKED, 1)) is None) == agrees


def reader(text):
    """What an agent makes of a message."""
    city = re.search(r"(?:table|eat) in (\w+)", text)
    return [("find", {"city": city[1]})] if city else "In which city?" if "table" in text else "No."


def written(method, *texts, agent=reader):
    texts = list(texts)

    async def reply(messages, tools=(), **_):
        said = agent(messages[-1].content) if tools else texts.pop(0)
        calls = [] if isinstance(said, str) else [Call(name=n, arguments=a) for n, a in said]
        return Completion("" if calls else said, calls, False, 1)

    growing = grower(OSLO[:4], LIMA[:4])
    writer = Writer(SimpleNamespace(reply=reply), growing)
    return asyncio.run(getattr(writer, method)(growing.seeds[0], 0))


def test_a_rewording_changes_only_the_users_words():
    first, *rest = written("reworded", '"Where can we eat in Oslo?"')
    assert (first.content, rest) == ("Where can we eat in Oslo?", OSLO[1:4])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("i want a table in Oslo.", "the same"),
        ("I want a table in Bergen.", "lost or added"),
        ("I want a table in Oslo for 45.", "lost or added"),
        ("I want a table in Oslo tomorrow.", "lost or added"),
        ("I am leaving Oslo.", "the judge disagrees"),
        ("Sure:\nA table in Oslo.", "no single message"),
    ],
)
def test_a_bad_rewording_is_thrown_away(text, reason):
    with pytest.raises(Unusable, match=reason):
        written("reworded", text)


def test_a_new_conversation_may_begin_with_a_question():
    log = written("continued", "Any table tonight?", "We eat in Quito.")
    assert [entry.content for entry in log[:2]] == ["Any table tonight?", "In which city?"]
    assert log[3].calls == [Call(name="find", arguments={"city": "Quito"})]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        (["Hello."], "no call"),
        ([[("find", {"city": "Paris"})]], "nobody gave"),
        ([[("find", {"city": "Quito", "people": 99})]], "invalid"),
        ([[("order", {})]], "unknown tool"),
        ([[("find", {"city": "Quito"})], [("book", {"city": "Quito"})]], "the judge disagrees"),
    ],
)
def test_a_bad_conversation_is_thrown_away(answers, reason):
    with pytest.raises(Unusable, match=reason):
        written("continued", "We eat in Quito.", agent=lambda _: answers.pop(0))


def teacher(request):
    said = request["messages"][-1]["content"]
    if request.get("tools"):
        return reader(said)
    return "We eat in Quito." if "next message" in said else said.replace("want a table", "eat")


def test_a_teachers_logs_are_kept_with_their_seeds_and_trained_on(tmp_path, model_folder):
    config = logs_project(tmp_path, model_folder, OSLO[:4], LIMA[:4])
    config |= {"sft": {"steps": 1, "batch_size": 8}, "train": {"steps": 0}}
    with scripted_model(teacher) as (url, _):
        options = {"url": url, "rewordings": 2, "conversations": 1}
        sparring.train(config, out=tmp_path / "taught", overrides={"sft.teacher": options})
    sparring.train(config, out=tmp_path / "plain")
    kept = list(map(json.loads, (tmp_path / "taught/tasks/taught.jsonl").read_text().splitlines()))
    assert {(one["seed"], one["log"][0]["content"]) for one in kept[:2]} == {
        ("0", "I eat in Oslo."),
        ("1", "I eat in Lima."),
    }
    assert kept[2]["log"][0]["content"] == "We eat in Quito."
    weights = [next(tmp_path.glob(f"{n}/**/model.safetensors")) for n in ("taught", "plain")]
    assert weights[0].read_bytes() != weights[1].read_bytes()


def test_a_local_model_that_writes_nonsense_adds_nothing(tmp_path, model_folder):
    config = logs_project(tmp_path, model_folder, OSLO[:4], LIMA[:4])
    options = {"model": str(model_folder), "rewordings": 1, "conversations": 1}
    config |= {"sft": {"steps": 1, "teacher": options}, "train": {"steps": 0}}
    sparring.train(config, out=tmp_path / "run")
    assert len(json.loads((tmp_path / "run/rejected.json").read_text())["rejected"]) == 2


@pytest.mark.parametrize(
    ("table", "word"), [("{}", "give a 'url'"), ("{model='./absent'}", "no folder")]
)
@pytest.mark.parametrize("key", ["sft.teacher", "distillation"])
def test_a_teacher_that_is_nowhere_is_refused(project, key, table, word):
    assert_refused(run("check", project, "--set", f"{key}={table}"), word)
