"""Models behind a URL: as the agent, the judge and the user."""

import asyncio
import json

import pytest
from fastapi import Response
from fastapi.responses import JSONResponse
from support.commands import assert_refused, run
from support.playing import FIND, REFUND, REFUND_TASK, SOLUTION, Shop, one_turn, play_in
from support.servers import refunder, scripted_model

import sparring
from sparring import InputError, Stop, Task


def evaluate(project, url, *settings):
    extra = [part for setting in settings for part in ("--set", setting)]
    return run("eval", project, "--model", url, "--json", "--set", "reward.kind=progress", *extra)


def test_eval_scores_a_url_by_its_own_tool_calling(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    with scripted_model(refunder) as (url, requests):
        score = json.loads(evaluate(project, url, "eval.samples=2", "chat.system=Be kind.").stdout)
    assert (score["success"], score["pass_k"]) == (1, {"1": 1, "2": 1})
    assert "too few" in score["warnings"][0]
    last = requests[-1]
    assert [m["role"] for m in last["messages"]] == ["system", "user", *["assistant", "tool"] * 2]
    assert last["messages"][-1] == {"role": "tool", "content": "ok", "tool_call_id": "refund_order"}
    assert [tool["function"]["name"] for tool in last["tools"]] == ["find_order", "refund_order"]
    assert (last["model"], last["key"]) == ("only", "Bearer none")


def test_a_remote_agent_may_recover_from_a_malformed_call_and_a_rate_limit(project):
    def answer(request):
        messages = request["messages"]
        if len(requests) == 1:
            return Response(status_code=429, headers={"retry-after-ms": "1"})
        if len(messages) == 1:
            return [("find_order", "{broken")]
        return refunder({"messages": messages[:1]} if len(messages) == 3 else request)

    with scripted_model(answer) as (url, requests):
        assert json.loads(evaluate(project, url).stdout)["success"] == 1
    assert "tool_calls" not in requests[-1]["messages"][1]


@pytest.mark.parametrize("response", [Response("bad key hunter2", 401), Response("<html>")])
def test_a_failing_server_gives_no_score_and_shows_no_key(project, monkeypatch, response):
    monkeypatch.setenv("RIVAL_KEY", "hunter2")
    with scripted_model(lambda _: response) as (url, requests):
        result = evaluate(project, url, "remote.api_key_env=RIVAL_KEY")
    assert (result.exit_code, result.stdout, requests[0]["key"]) == (1, "", "Bearer hunter2")
    assert "gave no reply" in result.stderr
    assert "hunter2" not in result.stderr


def test_what_a_url_cannot_do(project):
    with scripted_model(refunder, models=("a", "b")) as (url, _):
        assert_refused(evaluate(project, url), "serves 2 models")
        assert_refused(evaluate(project, url.removesuffix("/v1")), "usually ends in /v1")
        assert json.loads(evaluate(project, url, "remote.model=b").stdout)["success"] == 1
        assert_refused(evaluate(project, url, "remote.api_key_env=ABSENT_KEY"), "ABSENT_KEY")
        assert_refused(run("train", project, "--set", f"model={url}"), "only `sparring eval`")


def judge(request):
    conversation, _, word = request["messages"][-1]["content"].rpartition("or false: Says ")
    if "gibberish" in conversation:
        return "True or false? Hmm."
    return f"**{word in conversation}**. That is true or false."


def test_a_judge_decides_each_criterion_once_and_never_guesses(loop):
    task = one_turn(rubric=["Says sorry", "Says refund"])
    replies = ["sorry, refund, thanks", "sorry, refund", "sorry", "sorry", "gibberish"]
    with scripted_model(judge) as (url, requests):
        tables = {"judge": {"url": url, "rubric": ["Says thanks"]}, "reward": {"kind": "judge"}}
        episodes = play_in({}, [[reply] for reply in replies], task, loop, Shop, **tables)
    assert [episode.success for episode in episodes] == [True, True, False, False, False]
    assert [e.reward for e in episodes] == pytest.approx([2, 1 + 2 / 3, 1 / 3, 1 / 3, None])
    assert "no verdict" in episodes[-1].error
    assert sum("gibberish" not in str(request) for request in requests) == 9


@pytest.mark.parametrize(
    ("reply", "met"),
    [("No doubt. Verdict: yes", True), ("Verdict: no because", False), ("No doubt.", None)],
)
def test_a_verdict_is_read_as_it_is_meant(loop, reply, met):
    with scripted_model(lambda _: reply) as (url, _):
        task, judge = one_turn(rubric=["Kind"]), {"url": url}
        [episode] = play_in({}, [["Hello."]], task, loop, Shop, judge=judge)
    assert episode.turns[0].criteria.get("Kind") == met


def test_a_judge_sees_no_later_turn(loop):
    task = Task(turns=[{"user": "Go.", "rubric": "Says sorry"}] * 2)
    with scripted_model(judge) as (url, _):
        [episode] = play_in({}, [["no", "sorry"]], task, loop, Shop, judge={"url": url})
    assert episode.progress == 0.5


@pytest.mark.parametrize("last_words", ["Thanks! [DONE]", "Done."])
def test_a_simulated_user_talks_until_the_goal_is_met(loop, last_words):
    def user(request):
        return last_words if "Done." in request["messages"][-1]["content"] else "Ada."

    turn = {"user": "A refund, please.", "goal": "You are Ada.", "calls": [FIND, REFUND]}
    task = Task(state=REFUND_TASK.state, turns=[turn])
    with scripted_model(user) as (url, requests):
        scripts = [["Whose?", *SOLUTION], ["Whose?"] * 3]
        helped, endless = play_in(
            {}, scripts, task, loop, Shop, user={"url": url, "max_messages": 3}
        )
    assert (helped.success, helped.messages[2].content) == (True, "Ada.")
    assert helped.messages[-1].content == "Done."
    assert (endless.success, endless.stop, len(endless.messages)) == (False, Stop.DONE, 6)
    lines = requests[1]["messages"][-1]["content"].splitlines()[2:-2]
    said = [json.loads(line.partition(": ")[2]) for line in lines]
    assert said == ["A refund, please.", "Whose?", "Ada.", "Done."]  # and no call or result


def test_a_run_trains_with_a_judge_and_a_simulated_user(project):
    line = json.dumps({"prompt": "Hello.", "goal": "Chat.", "rubric": "Says e"})
    (project.parent / "train.jsonl").write_text(line)
    settings = {"sft": False, "reward.kind": "judge", "train.steps": 1}
    with pytest.raises(InputError, match=r"judge\.url"):
        sparring.check(project, overrides=settings)
    with scripted_model(lambda r: judge(r) if "or false" in str(r) else "[DONE]") as (url, _):
        settings |= {"judge.url": url, "user.url": url}
        summary = sparring.train(project, out=project.parent / "run", overrides=settings)
    assert summary["eval"]["final"]["reward_parts"].keys() == {"rubric", "turns"}


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ([], {}),
        (["eval.temperature=0"], {"temperature": 0}),
        (
            ["remote.temperature=1", "remote.max_tokens=9"],
            {"temperature": 1, "max_completion_tokens": 9},
        ),
    ],
)
def test_only_the_parameters_that_were_set_are_sent(trained, settings, sent):
    with scripted_model(refunder) as (url, requests):
        assert evaluate(trained, url, *settings).exit_code == 0
    usual = ("model", "messages", "tools", "key")
    assert {key: value for key, value in requests[0].items() if key not in usual} == sent


def ended(reason):
    return {"choices": [{"message": {"role": "assistant", "content": ""}, "finish_reason": reason}]}


@pytest.mark.parametrize("body", [ended("error"), ended("content_filter"), {"choices": []}, {}])
def test_a_failure_with_the_status_200_is_tried_again_and_never_scored(project, body):
    def answer(request):
        return JSONResponse(body) if len(requests) <= 2 else refunder(request)

    with scripted_model(answer) as (url, requests):
        assert "gave no reply" in evaluate(project, url, "remote.retries=0").stderr
        assert json.loads(evaluate(project, url).stdout)["success"] == 1


def test_a_rate_limit_is_waited_out_for_minutes_but_an_empty_account_is_not(project, monkeypatch):
    waits, sleep, limited = (
        [],
        asyncio.sleep,
        Response(status_code=429, headers={"Retry-After": "20"}),
    )
    monkeypatch.setattr(asyncio, "sleep", lambda n: sleep(waits.append(n) or 0 if n >= 20 else n))
    with scripted_model(lambda one: limited if len(waits) < 6 else refunder(one)) as (url, _):
        assert json.loads(evaluate(project, url).stdout)["success"] == 1
    assert sum(waits) >= 120
    empty = JSONResponse({"error": {"code": "insufficient_quota"}}, 429)
    with scripted_model(lambda _: empty) as (url, requests):
        assert evaluate(project, url).exit_code == len(requests) == 1
