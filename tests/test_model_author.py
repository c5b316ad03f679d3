"""A model in the five stages, played by scripted servers."""

import json
import time
from types import SimpleNamespace

import pytest
from fastapi import Response
from support.commands import assert_refused, run
from support.playing import REFUND_TASK, Shop
from support.servers import scripted_model
from support.variants import arrivals, asked_for, calls, shop_author, words

import sparring
from sparring.data.tasks import read_tasks
from sparring.llm import Completion
from sparring.methods.curriculum.json_client import AuthorModel
from sparring.methods.curriculum.settings import AuthorSettings
from sparring.types import Call


def scripted(answer):
    """An author whose text and count of tokens come from `answer`."""

    async def reply(messages, tools=(), *, seed, schema=None, **_):
        text, tokens = await answer(messages, schema, seed)
        calls = [Call(name=n, arguments=a) for n, a in json.loads(text)] if tools else []
        return Completion(text, calls, False, tokens)

    return AuthorModel(AuthorSettings(model="scripted"), SimpleNamespace(reply=reply))


def write(seed=REFUND_TASK, replies=None, **settings):
    """One order's arrival, and its requests. `replies` are said first, by what is asked for."""
    requests, replies = [], {key: list(texts) for key, texts in (replies or {}).items()}

    async def reply(messages, schema, seed):
        request = {"messages": [{"content": m.content} for m in messages], "seed": seed}
        request |= {"tools": schema is None}
        requests.append(request | {"response_format": {"json_schema": {"schema": schema}}})
        waiting = replies.get(asked_for(requests[-1]))
        said = waiting.pop(0) if waiting else shop_author(requests[-1])
        return said if isinstance(said, str) else json.dumps(said), 100

    return arrivals(Shop, seed, authors=[scripted(reply)], **settings)[0], requests


def test_each_role_is_played_and_a_patch_mends_the_state():
    arrival, requests = write(REFUND_TASK.model_copy(update={"kind": "miss_param"}))
    roles = ["call_1", "find_order", "edits", "refund_order", "turn_1"]
    roles += ["decision", "decision", "request"]
    assert (list(map(asked_for, requests)), arrival.tokens) == (roles, 800)
    customer = calls(arrival.variant)[0].arguments["customer"]
    assert arrival.variant.state == {"orders": {"Ada": 41, customer: 77}}
    assert words(arrival.variant) == ["Please pay someone back.", f"I mean {customer}."]
    assert REFUND_TASK.state == {"orders": {"Ada": 41}}


def test_a_new_story_does_not_inherit_the_seeds_evidence():
    seed = REFUND_TASK.model_copy(update={"evidence": ["a", "b"], "answer_evidence": ["b"]})
    variant = write(seed)[0].variant
    assert (variant.evidence, variant.answer_evidence) == (None, None)


def calling(tool, **arguments):
    return {tool: [{"name": tool, "arguments": arguments}]}


BAD_PATH = {"edits": [{"path": ["orders", "Ada", "deeper"], "value": 1}]}
OTHER_CALL = [("find_order", {"customer": "Zoe"})]


@pytest.mark.parametrize(
    ("replies", "rejections"),
    [
        ({"call_1": ["Sure! {"]}, []),
        (
            {"call_1": ["[]", {"call_1": "eval", "call_2": "exec", "story": "Hack."}]},
            ["plan/malformed_reply"],
        ),
        ({"edits": [BAD_PATH]}, ["execute/failing_call"]),
        ({"edits": [{"edits": [{"path": ["unknown"], "value": 1}]}]}, ["execute/broken_state"]),
        ({"turn_1": [{"turn_1": "Pay somebody."}]}, []),
        ({"turn_1": [{"turn_1": "Pay somebody."}] * 2}, ["critique/unobtainable"]),
        (calling("refund_order", order_id=5), ["critique/unobtainable"]),
        ({"decision": [[]]}, []),
        ({"decision": [[], OTHER_CALL]}, ["critique/incoherent"]),
        (
            calling("find_order", customer="Ada")
            | calling("refund_order", order_id=41)
            | {"turn_1": [{"turn_1": "Refund Ada's order 41."}] * 2},
            ["critique/other_profile"],
        ),
    ],
)
def test_one_repair_is_allowed_and_each_rejection_has_its_reason(replies, rejections):
    arrival, _ = write(replies=replies)
    assert (arrival.rejections, arrival.variant is not None) == (rejections, True)


def test_a_tool_that_keeps_failing_is_not_planned_again():
    class Wider(Shop):
        def guess_order(self, customer: str) -> int:
            raise LookupError

    plans = []

    async def reply(messages, schema, seed):
        if "story" in schema["properties"]:
            plans.append(tools := schema["properties"]["call_1"]["enum"])
            return json.dumps({"call_1": tools[-1], "call_2": "refund_order", "story": "Ada."}), 1
        if "edits" in schema["properties"]:
            return json.dumps({"edits": []}), 1
        return json.dumps({"name": plans[-1][-1], "arguments": {"customer": "A"}}), 1

    arrivals(Wider, REFUND_TASK, authors=[scripted(reply)], attempts=2)
    assert plans == [["find_order", "guess_order"], ["find_order"]]


def test_without_the_rewrite_no_story_joins_the_turns():
    for rewrite in (True, False):
        [asked] = [r for r in write(rewrite=rewrite)[1] if asked_for(r) == "turn_1"]
        assert ("The story" in asked["messages"][-1]["content"]) == rewrite


def test_the_wording_is_shown_a_training_task_with_the_same_tools():
    [asked] = [request for request in write()[1] if asked_for(request) == "turn_1"]
    _, question, answer, _ = (message["content"] for message in asked["messages"])
    assert 'find_order(customer="Ada")' in question
    assert json.loads(answer) == {"turn_1": REFUND_TASK.turns[0].user}


def test_the_budget_ends_the_asking():
    arrival, requests = write(token_budget=250)
    assert (arrival.variant, arrival.rejections, len(requests)) == (
        None,
        ["execute/out_of_budget"],
        3,
    )


@pytest.fixture
def synth(project):
    (project.parent / "train.jsonl").write_text(REFUND_TASK.model_dump_json())

    def make(*authors, count=None, **settings):
        overrides = {"curriculum": {"authors": list(authors)} | settings}
        overrides |= {"rollout.max_reply_tokens": 64}
        out = project.parent / "new.jsonl"
        out.unlink(missing_ok=True)
        made = sparring.synth(project, out, count=count, overrides=overrides, progress=False)
        return made | {"tasks": list(read_tasks(out).values())}

    return make


def test_servers_are_used_in_turn_and_replies_are_cached(synth, monkeypatch, tmp_path):
    monkeypatch.setenv("AUTHOR_KEY", "hunter2")
    with scripted_model(shop_author) as (one, first), scripted_model(shop_author) as (two, second):
        authors = {"url": one, "api_key_env": "AUTHOR_KEY"}, {"url": two, "top_p": 0.5}
        made = synth(*authors, count=4)
        assert (made["accepted"], set(made["passed"].values()), len(first), len(second)) == (
            4,
            {4},
            14,
            14,
        )
        assert synth(*authors, count=4)["tasks"] == made["tasks"]
        assert len(first) + len(second) == 28
    assert {(r.get("top_p"), r["key"]) for r in first} == {(None, "Bearer hunter2")}
    assert {(r["top_p"], r["key"]) for r in second if "tools" not in r} == {(0.5, "Bearer none")}
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*.json*/*"))


def test_a_rate_limit_is_waited_out(synth):
    refusals = [Response(status_code=429, headers={"retry-after-ms": "20"})] * 2
    with scripted_model(lambda r: refusals.pop() if refusals else shop_author(r)) as (url, _):
        assert (synth({"url": url})["rejected"], refusals) == ({}, [])


@pytest.mark.parametrize("fault", ["limited", "slow", "garbled"])
def test_a_failing_backbone_hands_over_to_the_next(synth, fault):
    def fail(_):
        time.sleep(0.5 * (fault == "slow"))
        limited = Response(status_code=429)
        return limited if fault == "limited" else Response("<html>")

    with scripted_model(shop_author) as (good, _), scripted_model(fail) as (bad, requests):
        made = synth({"url": good}, {"url": bad, "model": "m", "timeout": 0.2, "retries": 0})
    assert (made["accepted"], made["rejected"], len(requests)) == (1, {"plan/no_reply": 1}, 1)
    assert bad in made["warnings"][0]


def test_a_server_without_schemas_gets_them_in_the_prompt(synth):
    def answer(request):
        assert "response_format" not in request
        if request.get("tools"):
            return shop_author(request)
        schema = json.loads(request["messages"][-1]["content"].rpartition("this schema: ")[2])
        reply = shop_author(request | {"response_format": {"json_schema": {"schema": schema}}})
        return f"```json\n{reply}\n```"

    with scripted_model(answer) as (url, _):
        assert synth({"url": url, "constrained": False})["accepted"] == 1


@pytest.mark.parametrize("model", ["policy", "other"])
def test_a_local_model_is_held_to_the_schemas(synth, model, model_folder, tmp_path):
    author = {"model": "policy" if model == "policy" else str(model_folder), "max_tokens": 700}
    with pytest.raises(sparring.SparringError, match="no variant passed"):  # its weights are random
        synth(author, attempts=1, token_budget=1)
    [reply] = [json.loads(path.read_text()) for path in tmp_path.glob("new.jsonl.replies/*")]
    plan = json.loads(reply["text"])
    assert (plan["call_1"], plan["call_2"]) == ("find_order", "refund_order")


@pytest.mark.parametrize(
    ("authors", "word"),
    [
        ("[{}]", "give a 'url'"),
        ("[{modle='x'}]", "'model'"),
        ("[{model='http://127.0.0.1:1'}]", "as 'url'"),
        ("[{model='policy'}, {model='x'}]", "alone"),
        ("[{model='./absent'}]", "no folder"),
        ("[{url='http://127.0.0.1:1', api_key_env='UNSET_KEY'}]", "UNSET_KEY"),
    ],
)
def test_wrong_authors(project, authors, word):
    overrides = ["--set", f"curriculum.authors={authors}", "--set", "rollout.max_reply_tokens=64"]
    assert_refused(run("check", project, *overrides), word)
