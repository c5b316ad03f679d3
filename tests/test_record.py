"""`sparring record`."""

import json
import threading
from contextlib import contextmanager

import httpx2
import openai
import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from support.commands import assert_refused, run
from support.served import client_of
from support.servers import serving

import sparring
from sparring.data.logs import read_logs
from sparring.serving.log_file import log_file
from sparring.serving.proxy import proxy_app
from sparring.serving.recorder import Recorder
from sparring.serving.streams import joined

KEY = "sk-0123456789abcdef"
FIND = {"name": "find", "parameters": {"properties": {"email": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": FIND}]


def script(prompt):
    if "\n41" in prompt:
        return "It is order 41."
    return '[find(email="zoe@example.com")]' if "Go on" in prompt else "Shall I look?"


@contextmanager
def recording(url, path, redacted=(), hold=0, note=pytest.fail):
    with log_file(path, redacted) as log, serving(proxy_app(url, Recorder(log, note, hold))) as own:
        yield f"{own}/v1"


@pytest.fixture(scope="module")
def model():
    with client_of(script, key=KEY) as client:
        yield str(client.base_url)


def converse(url, stream=False, opening="Find zoe@example.com."):
    messages = [{"role": "user", "content": opening}]
    follow_ups = [{"role": "user", "content": "Go on."}, {"role": "tool", "content": "41"}, None]
    with openai.OpenAI(base_url=url, api_key=KEY) as client:
        for follow_up in follow_ups:
            asked = {"model": "shop", "messages": messages, "tools": TOOLS}
            if stream:
                text = client.chat.completions.with_raw_response.create(**asked, stream=True)
                reply = joined(text.http_response.read().decode())["message"]
            else:
                reply = client.chat.completions.create(**asked).choices[0].message.to_dict()
            messages += [reply, follow_up]


def gist(path):
    [logged] = read_logs(path).values()
    return [entry.content or entry.calls[0].arguments for entry in logged.log], logged.tools


@pytest.mark.parametrize("stream", [False, True])
def test_a_conversation_becomes_a_project_and_holds_no_key(model, tmp_path, stream):
    with recording(model, out := tmp_path / "logs.jsonl") as url:
        converse(url, stream, f"My key is {KEY}")
    said, [tool] = gist(out)
    call = {"email": "zoe@example.com"}
    assert said == ["My key is [key]", "Shall I look?", "Go on.", call, "41", "It is order 41."]
    assert (tool.name, KEY in out.read_text(), out.stat().st_mode & 0o77) == ("find", False, 0)
    assert "agent.toml" in str(sparring.init(tmp_path / "project", logs=out)["files"])


@pytest.mark.parametrize("stream", [False, True])
def test_responses_are_logged(model, tmp_path, stream):
    body = {"input": "Go on.", "tools": [{"type": "function"} | FIND], "stream": stream}
    body["instructions"] = "Be brief."
    with recording(model, out := tmp_path / "logs.jsonl") as url:
        httpx2.post(f"{url}/responses", json=body, headers={"authorization": f"Bearer {KEY}"})
    assert gist(out)[0] == ["Go on.", {"email": "zoe@example.com"}]
    assert json.loads(out.read_text())["messages"][0]["content"] == "Be brief."


def test_a_value_said_before_its_field_is_named_never_reaches_the_file(model, tmp_path):
    with recording(model, out := tmp_path / "logs.jsonl", ["email"], hold=600) as url:
        converse(url)
        assert not out.read_text()
    assert "zoe" not in out.read_text()
    assert gist(out)[0][::3] == ["Find [redacted].", {"email": "[redacted]"}]


def test_errors_and_other_paths_pass_and_are_not_logged(model, tmp_path):
    with recording(model, out := tmp_path / "logs.jsonl") as url:
        assert httpx2.post(f"{url}/chat/completions", json={}).status_code == 401
        with openai.OpenAI(base_url=url, api_key=KEY) as client:
            assert [card.id for card in client.models.list()] == ["shop"]
            client.chat.completions.create(
                model="shop", messages=[{"role": "user", "content": "Hi."}], max_tokens=2
            )
        assert httpx2.get(f"{url}/models", headers={"host": "example.com"}).status_code == 403
        assert httpx2.get(f"{url}/%2e%2e/other").status_code == 400
    assert not out.read_text()


def test_a_stream_is_passed_on_as_it_comes(tmp_path):
    app, has_arrived, notes = FastAPI(), threading.Event(), []

    def pieces():
        yield "data: {first\n\n"
        yield f"data: {has_arrived.wait(10)}\n\n"

    app.post("/chat/completions")(
        lambda: StreamingResponse(pieces(), media_type="text/event-stream")
    )
    with (
        serving(app) as upstream,
        recording(upstream, tmp_path / "logs.jsonl", note=notes.append) as url,
        httpx2.stream("POST", f"{url}/chat/completions", json={}) as response,
    ):
        lines = response.iter_lines()
        next(lines)
        has_arrived.set()
        assert "data: True" in list(lines)
    assert "passed on, but not logged" in notes[0]


def as_stream(*events):
    return "".join(f"event: any\r\ndata: {json.dumps(one)}\r\n\r\n" for one in events)


def test_calls_without_an_index_stay_apart():
    parts = [
        {"id": "a", "function": {"name": "f", "arguments": "{"}},
        {"function": {"arguments": "}"}},
    ]
    parts += [{"id": "b", "function": {"name": "g", "arguments": "{}"}}]
    whole = joined(as_stream(*({"choices": [{"delta": {"tool_calls": [one]}}]} for one in parts)))
    calls = [tuple(call["function"].values()) for call in whole["message"]["tool_calls"]]
    assert (calls, whole["finish_reason"]) == ([("f", "{}"), ("g", "{}")], "error")


def test_anthropics_stream_is_joined():
    use = {"type": "tool_use", "id": "1", "name": "find", "input": {}}
    whole = joined(
        as_stream(
            {"index": 0, "content_block": {"type": "text", "text": ""}},
            {"index": 0, "delta": {"text": "Looking."}},
            {"index": 1, "content_block": use},
            *({"index": 1, "delta": {"partial_json": part}} for part in ('{"a"', ": 1}")),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
            {"type": "message_stop"},
        )
    )
    assert whole["content"] == [{"type": "text", "text": "Looking."}, use | {"input": {"a": 1}}]


def test_a_url_with_a_secret_is_refused_without_quoting_it(tmp_path):
    result = run("record", f"http://127.0.0.1:1/v1?key={KEY}", "--out", tmp_path / "logs.jsonl")
    assert_refused(result, "without a password or query")
    assert KEY not in result.output
