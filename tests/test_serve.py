"""`sparring serve` through the official client, and `sparring chat`."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
import torch
from openai.lib.streaming.chat import ChatCompletionStreamState
from support.commands import assert_refused, run
from support.models import tiny_tokenizer
from support.playing import Shop
from support.served import ScriptedSampler, client_of
from support.servers import serving

from sparring.chat.openai_format import tool_entry
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.data.tasks import read_tasks
from sparring.engine.batcher import Batcher
from sparring.engine.drawing import Distributions
from sparring.engine.requests import Request
from sparring.engine.sampling import PendingReply
from sparring.engine.tree_sampler import TreeSampler
from sparring.envs.toolbox import Toolbox
from sparring.openai_api.gate import Gate
from sparring.serving.deployment import find_deployment
from sparring.serving.routes import make_app
from sparring.types import Call

TOOLS = [tool_entry(signature.tool) for signature in Toolbox(Shop).signatures.values()]
HELLO = [{"role": "user", "content": "Hello"}]
FIND = Call(name="find_order", arguments={"customer": "Zoë"})


def ask(client, stream, messages=HELLO, **options):
    options |= {"model": "shop", "messages": messages}
    if not stream:
        return client.chat.completions.create(**options)
    state = ChatCompletionStreamState()
    for chunk in client.chat.completions.create(
        **options, stream=True, stream_options={"include_usage": True}
    ):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def test_a_response_format_holds_a_random_model_to_its_schema(model_folder):
    deployment = find_deployment(str(model_folder), {"engine.precision": "fp32"})
    fields = {"day": {"enum": ["Mon", "Tue"]}, "sure": {"type": "boolean"}}
    schema = {"properties": fields, "required": list(fields), "additionalProperties": False}

    def wanting(schema):
        return {"type": "json_schema", "json_schema": {"name": "plan", "schema": schema}}

    with (
        Batcher(deployment.load(print)[0]) as batcher,
        serving(make_app(deployment, batcher, Gate(None, 10_000, True), lambda _: None)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client,
    ):
        options = {"response_format": wanting(schema | {"type": "object"}), "temperature": 2}
        replies = [ask(client, seed % 2 == 1, seed=seed, **options) for seed in range(8)]
        found = {tuple(json.loads(reply.choices[0].message.content).values()) for reply in replies}
        assert {day for day, _ in found} == {"Mon", "Tue"}
        assert {type(sure) for _, sure in found} == {bool}
        any_object = ask(client, False, response_format={"type": "json_object"}, max_tokens=2)
        assert any_object.choices[0].message.content[0] == "{"
        for wrong, word in [
            ({"response_format": wanting({"type": "text"})}, "cannot be enforced"),
            ({"response_format": wanting({"$ref": f"{url}/v1/models"})}, "cannot be enforced"),
            ({"response_format": {"type": "json_schema"}}, "'json_schema'"),
        ]:
            with pytest.raises(openai.BadRequestError, match=word):
                ask(client, False, **wrong)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("call_format", ["compact", "hermes-compact", "hermes", "llama"])
def test_a_multi_turn_tool_conversation(stream, call_format):
    written = ChatTemplate(tiny_tokenizer(), ChatSettings(format=call_format)).call_format.write(
        [FIND]
    )
    prompts = []

    def script(prompt):
        prompts.append(prompt)
        return "It is [41] {é} <3" if "tool\n41" in prompt else f"Let me see.\n{written}"

    with client_of(script, call_format) as client:
        assert [model.id for model in client.models.list()] == ["shop"]
        first = ask(client, stream, tools=TOOLS)
        message, [call] = first.choices[0].message, first.choices[0].message.tool_calls
        assert (message.content, first.choices[0].finish_reason) == ("Let me see.", "tool_calls")
        assert Call(name=call.function.name, arguments=json.loads(call.function.arguments)) == FIND
        result = {"role": "tool", "tool_call_id": call.id, "content": "41"}
        second = ask(client, stream, [*HELLO, message.model_dump(), result], tools=TOOLS)
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == (
        "It is [41] {é} <3",
        "stop",
    )
    assert prompts[-1].startswith(f"{prompts[0]}Let me see.\n{written}<|im_end|>")
    assert second.usage.completion_tokens == len("It is [41] {é} <3".encode()) + 1
    assert first.usage.total_tokens < second.usage.prompt_tokens


def test_text_streams_in_pieces_and_a_caller_who_leaves_stops_the_work():
    def slowly(_):
        time.sleep(0.01)
        return "word " * 300

    with client_of(slowly) as client:
        with client.chat.completions.create(
            model="shop", messages=HELLO, tools=TOOLS, stream=True, max_tokens=1500
        ) as chunks:
            assert [next(chunks).choices[0].delta.content for _ in range(3)] == [None, "w", "o"]
        with pytest.raises(openai.APITimeoutError):
            ask(client, False, timeout=0.3, max_tokens=1500)
        deadline = time.monotonic() + 5  # a third of what the replies would take
        while len(client.batcher) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not len(client.batcher)


@pytest.mark.parametrize("stream", [False, True])
def test_tool_choice_stop_and_length(stream):
    def reply(says, constrain=True, **options):
        with client_of(lambda _: says, constrain=constrain) as client:
            choice = ask(client, stream, tools=TOOLS, **options).choices[0]
        calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or []]
        return choice.finish_reason, calls or choice.message.content or ""

    refund = ("refund_order", '{"order_id": 1}')
    named = {"type": "function", "function": {"name": "refund_order"}}
    assert reply("[refund_ordr(x=2)]") == ("tool_calls", [refund])
    assert reply("[a(x=2)]", constrain=False) == ("tool_calls", [("a", '{"x": 2}')])
    assert reply("No.", tool_choice="required")[0] == "tool_calls"
    assert reply("No.", constrain=False, tool_choice=named) == ("tool_calls", [refund])
    assert reply("[a()] END more", tool_choice="none", stop=" END") == ("stop", "[a()]")
    twice = "[refund_order(order_id=1), refund_order(order_id=1)]"
    assert reply(twice) == ("tool_calls", [refund] * 2)
    assert reply(twice, parallel_tool_calls=False) == ("tool_calls", [refund])
    assert reply(f"Wait. {twice}", max_tokens=40) == ("length", "Wait.")


@pytest.mark.parametrize("call_format", ["compact", "hermes-compact", "llama"])
def test_tools_go_with_a_response_format(call_format):
    written = ChatTemplate(tiny_tokenizer(), ChatSettings(format=call_format)).call_format.write
    schema = {"properties": {"id": {"const": 41}}, "required": ["id"], "type": "object"}
    shape = {"type": "json_schema", "json_schema": {"name": "order", "schema": schema}}
    for says, content, count in [(written([FIND]), None, 1), ("It is 41.", '{"id": 41}', 0)]:
        with client_of(lambda _, says=says: says, call_format) as client:
            message = ask(client, False, tools=TOOLS, response_format=shape).choices[0].message
        assert (message.content, len(message.tool_calls or [])) == (content, count)


@pytest.fixture(scope="module")
def url():
    with client_of(lambda prompt: str(1 / ("crash" not in prompt))) as client:
        yield str(client.base_url)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (b"{", 400, "not valid JSON"),
        (b"\xff", 400, "not valid JSON"),
        (b"[]", 400, "JSON object"),
        pytest.param(b"[" * 4000 + b"]" * 4000, 400, "nest deeper", id="deep"),
        (b'{"messages": [{"role": "user", "content": "\\ud800"}]}', 400, "not valid JSON"),
        ({"messages": []}, 400, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "only text"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, 400, "last message"),
        ({"messages": [{"role": "user", "content": "x" * 2000}]}, 400, "the limit is 2000"),
        ({"temperature": -1}, 400, "temperature"),
        ({"n": 2}, 400, "not supported"),
        ({"tool_choice": "required"}, 400, "does not list"),
        ({"tools": [{"function": {"name": "a", "parameters": {"properties": 3}}}]}, 400, "Schema"),
        ({"padding": "x" * 10_000}, 413, "10000 bytes"),
        ({"messages": [{"role": "user", "content": "crash"}]}, 500, "the model failed"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_status_and_harms_no_other(url, body, status, words):
    content = body if isinstance(body, bytes) else json.dumps({"messages": HELLO} | body)
    response = httpx2.post(f"{url}chat/completions", content=content)
    assert (response.status_code, words in response.json()["error"]["message"]) == (status, True)
    assert httpx2.post(f"{url}chat/completions", json={"messages": HELLO}).is_success


def test_wrong_routes_and_callers(url):
    chat, body = f"{url}chat/completions", json.dumps({"messages": HELLO})
    responses = [
        httpx2.get(chat),
        httpx2.get(f"{url}models/other"),
        httpx2.post(chat, content=iter([b" " * 6000] * 2)),
        httpx2.post(
            chat,
            content=body,
            headers={"origin": "http://page.invalid", "content-type": "text/plain"},
        ),
        httpx2.post(chat, content=body, headers={"host": "page.invalid"}),
    ]
    assert [response.status_code for response in responses] == [405, 404, 413, 415, 403]
    with client_of(lambda _: "Hi", key="right") as client:
        assert ask(client, False).choices[0].message.content == "Hi"
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").models.list()


def test_top_p_keeps_the_likeliest_tokens_in_proportion():
    distributions = Distributions.of(torch.tensor([[0.1, 0.6, 0.3]]).log())
    drafts = [
        PendingReply(Request((), 1, 1.0, seed, frozenset(), top_p=0.8)) for seed in range(900)
    ]
    for draft in drafts:
        distributions.draw(0, draft)
    assert Counter(d.tokens[0] for d in drafts) == pytest.approx({1: 600, 2: 300}, abs=45)


@pytest.mark.slow
def test_the_command_serves_sixteen_clients_as_it_does_one(trained):
    log = trained.parent / "requests.jsonl"
    command = [sys.executable, "-m", "sparring", "serve", trained, "--port", "0", "--log", log]
    variables = os.environ | {"SPARRING_API_KEY": "hunter2"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=variables) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:(\d+)/v1", server.stderr.readline())
            client = openai.OpenAI(base_url=address[0], api_key="hunter2")

            def reply(number):
                messages = [{"role": "user", "content": f"Say {number}" * (1 + number % 3)}]
                return (
                    ask(client, number % 2, messages, tools=TOOLS, max_tokens=12)
                    .choices[0]
                    .message.content
                )

            with ThreadPoolExecutor(16) as clients:
                together = list(clients.map(reply, range(16)))
            assert together == list(map(reply, range(16)))
            assert len(set(together)) > 1
            assert_refused(run("serve", trained, "--port", address[1]), "Choose another --port")
        finally:
            server.send_signal(signal.SIGINT)
        assert (server.wait(20), server.stderr.read()) == (0, "")
    assert len(read_tasks(log)) == 16
    assert "hunter2" not in log.read_text()


def test_chat_holds_calls_to_the_tools_and_keeps_their_state(trained, monkeypatch):
    def script(prompt):
        return "Done\x1b" if "tool\nok" in prompt else "[refund_order(order_id=41;"

    scripted = ScriptedSampler(
        ChatTemplate(tiny_tokenizer(), ChatSettings(format="compact")), script
    )
    monkeypatch.setattr(TreeSampler, "advance", lambda _, drafts: scripted.advance(drafts))
    typed = "Refund.\n\n/state\n/new\n/state\n"
    assert run(
        "chat",
        trained,
        "--set",
        "chat.format=compact",
        "--set",
        "rollout.max_reply_tokens=40",
        typed=typed,
    ).stdout.splitlines() == [
        "agent  [refund_order(order_id=41)]",
        "tool   ok",
        "agent  Done\\x1b",
        "{'orders': {'Ada': 41}, 'refunded': [41]}",
        "{'orders': {'Ada': 41}, 'refunded': []}",
    ]
    assert_refused(run("chat", trained, "--task", "task-9"), "no task 'task-9'")


def test_refusals_allowed_tools_and_a_last_word_from_the_developer():
    prompts, calls = [], '[find_order(customer="Zoë"), refund_order(order_id=1)]'
    refused = {"role": "assistant", "content": [{"type": "refusal", "refusal": "I cannot."}]}
    messages = [*HELLO, refused, *HELLO, {"role": "developer", "content": "Look it up."}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[:1]}}
    with client_of(lambda prompt: prompts.append(prompt) or calls, constrain=False) as client:
        reply = ask(client, False, messages, tools=TOOLS, tool_choice=choice).choices[0].message
        assert ask(client, False, [{"role": "system", "content": "Greet."}]).choices
    assert [call.function.name for call in reply.tool_calls] == ["find_order"]
    assert all(words in prompts[0] for words in ("I cannot.", "Look it up.", "find_order"))
    assert "refund_order" not in prompts[0]
