"""The `mcp` environment, against real server processes."""

import json
import sys
from pathlib import Path

import psutil
import pytest
from fastapi import Response
from mcp import types
from mcp.server import Server
from support import mcp_server
from support.commands import assert_refused, run
from support.playing import one_turn, play_in, results
from support.servers import serving

import sparring
from sparring import Fault, InputError, Stop
from sparring.rollout.loop import BackgroundLoop

COMMAND = [sys.executable, mcp_server.__file__]
ADD = one_turn(calls=[{"name": "add-up", "arguments": {"n": 2}}]).model_copy(
    update={"state": {"total": 5}}
)
RIGHT = ["[add-up(n=2)]", "Done."]
KEPT = {"reset_tool": "reset", "snapshot_tool": "snapshot"}


@pytest.fixture
def stdio(tmp_path):
    yield {"kind": "mcp", "command": COMMAND, "directory": tmp_path}
    assert started(tmp_path)
    assert not list(filter(psutil.pid_exists, started(tmp_path)))


def started(folder):
    return [int(path.stem) for path in Path(folder).glob("*.pid")]


def play(env, scripts, task=ADD):
    with BackgroundLoop() as loop:
        return play_in(env, scripts, task, loop)


def test_each_episode_gets_a_fresh_server_that_knows_the_state(stdio, tmp_path):
    right, extra = play(stdio, [RIGHT, ["[add-up(n=2)]", "[add-up(n=0)]", "Done."]])
    assert (results(right), right.success) == (["7"], True)
    assert (results(extra), extra.success) == (
        ["7", "7"],
        False,
    )  # without a snapshot, writes count
    assert len(started(tmp_path)) == 3


def test_a_reset_tool_lets_one_server_play_every_episode(stdio, tmp_path):
    errors = ["[fail(), refuse(), add-up(n='x'), add-up(n=1, m=1), reset(), snapshot()]", "No."]
    two_steps = ["[add-up(n=3)]", "[add-up(n=-1)]", "Done."]
    failed, other_route = play(stdio | KEPT, [errors, two_steps])
    faults = [action.result.fault for action in failed.turns[0].actions]
    assert faults == [Fault.TOOL_ERROR, *[Fault.BAD_ARGUMENTS] * 3, *[Fault.UNKNOWN_TOOL] * 2]
    assert results(failed)[:2] == ["Error: it broke", "Error: not today"]
    assert (other_route.success, other_route.turns[0].state) == (True, {"total": 7})
    assert len(started(tmp_path)) == 1


def test_a_server_killed_mid_episode_costs_only_that_episode(stdio):
    killed, following = play(stdio | KEPT, [["[add-up(n=1)]", "[die()]"], RIGHT])
    assert (killed.stop, killed.reward) == (Stop.ENV_ERROR, None)
    assert "the MCP server is gone" in killed.error
    assert following.success


def test_a_server_killed_between_episodes_costs_none(stdio, tmp_path):
    def scripts():
        yield RIGHT
        psutil.Process(*started(tmp_path)).kill()
        yield RIGHT

    assert [episode.success for episode in play(stdio | KEPT, scripts())] == [True, True]


@pytest.mark.slow
def test_a_hung_server_is_killed_even_if_it_ignores_being_asked(stdio):
    hung, following = play(stdio | KEPT | {"timeout": 4}, [["[hang()]"], RIGHT])
    assert (hung.stop, following.success) == (Stop.TIMEOUT, True)


def test_only_named_variables_reach_the_server_and_none_comes_back(stdio, monkeypatch):
    monkeypatch.setenv("TOKEN", "very-secret")
    script = [["[token()]", "Done."]]
    assert results(*play(stdio | KEPT, script)) == [""]
    assert results(*play(stdio | KEPT | {"variables": ["TOKEN"]}, script)) == ["[key]"]


def test_streamable_http_needs_a_sandbox_and_a_way_to_start_afresh():
    with serving(mcp_server.server.streamable_http_app()) as url:
        env = {"kind": "mcp", "url": f"{url}/mcp"}
        with pytest.raises(InputError, match=r"env\.sandbox"):
            play(env, [])
        with pytest.raises(InputError, match=r"'add-up' may change the server.*reset_tool"):
            play(env | {"sandbox": True}, [])
        episodes = play(env | KEPT | {"sandbox": True}, [RIGHT, RIGHT])
    assert [results(episode) for episode in episodes] == [["7"], ["7"]]


@pytest.mark.parametrize("command", [["no-such-program"], [sys.executable, "-c", "pass"]])
def test_a_server_that_does_not_start(command):
    with pytest.raises(InputError, match=r"does not answer.*env\.command"):
        play({"kind": "mcp", "command": command}, [])


def test_init_lists_every_page_and_a_run_trains(stdio, tmp_path, model_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("init", "project", "--mcp", " ".join(COMMAND)).exit_code == 0
    examples = (tmp_path / "project/examples.jsonl").read_text().splitlines()
    assert [json.loads(line)["calls"][0]["name"] for line in examples[:-3]] == list(
        mcp_server.SCHEMAS
    )
    assert_refused(run("check", "project/agent.toml"), "train.jsonl has no tasks")
    for name in ("train", "test"):
        (tmp_path / f"project/{name}.jsonl").write_text(ADD.model_dump_json())
    settings = {
        "model": str(model_folder),
        "sft.steps": 1,
        "env.reset_tool": "reset",
        "env.at_once": 2,
    }
    settings |= {"train": {"steps": 1, "tasks_per_step": 1}, "rollout.max_reply_tokens": 70}
    summary = sparring.train("project/agent.toml", out="run", overrides=settings, progress=False)
    assert (summary["steps"], summary["eval"]["final"]["unscored"]) == (1, 0)
    assert len(started(tmp_path)) == 3


@pytest.mark.parametrize("status", [401, 429, 500, 503])
def test_a_refusal_to_serve_is_not_the_agents_fault(status):
    app, refusals = mcp_server.server.streamable_http_app(), []

    async def gate(scope, receive, send):
        if scope.get("method") == "POST" and refusals:
            return await Response(status_code=status, headers=refusals.pop())(scope, receive, send)
        return await app(scope, receive, send)

    def refused(wait):
        return lambda: refusals.append({"Retry-After": wait}) or "[read()]"

    with serving(gate) as url:
        env = {"kind": "mcp", "url": f"{url}/mcp", "sandbox": True, "stub_writes": True}
        long, brief = play(env, [[refused(wait), "yes"] for wait in ("999", "0")], one_turn())
    assert (long.stop, long.reward, str(status) in long.error) == (Stop.ENV_ERROR, None, True)
    assert brief.success == (status == 429)


def test_structured_content_links_and_draft_7_schemas():
    text, link = types.TextContent, types.ResourceLink(name="log", uri="file:///a.txt")
    answers = [
        types.CallToolResult(content=[text(text="Found."), link], structured_content={"id": 7}),
        types.CallToolResult(content=[text(text='{"id":7}')], structured_content={"id": 7}),
        types.CallToolResult(content=[text(text="7")], structured_content={"result": 7}),
    ]
    pair = {"type": "array", "items": [{"$ref": "#/definitions/n"}], "additionalItems": False}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    schema |= {"properties": {"at": pair}, "definitions": {"n": {"type": "integer"}}}

    async def list_tools(*_):
        return types.ListToolsResult(tools=[types.Tool(name="get", input_schema=schema)])

    async def call_tool(_, params):
        return answers[params.arguments["at"][0]]

    server = Server("s", on_list_tools=list_tools, on_call_tool=call_tool)
    script = ["[get(at=[0]), get(at=[1]), get(at=[2]), get(at=['x']), get(at=[0, 1])]", "yes"]
    with serving(server.streamable_http_app()) as url:
        env = {"kind": "mcp", "url": f"{url}/mcp", "sandbox": True, "writes": []}
        [episode] = play(env, [script], one_turn())
    first = 'Found.\n[resource_link: log: file:///a.txt]\n{"id": 7}'
    assert results(episode)[:3] == [first, '{"id":7}', "7"]
    assert {a.result.fault for a in episode.turns[0].actions[3:]} == {Fault.BAD_ARGUMENTS}
