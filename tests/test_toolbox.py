"""Toolboxes: their schemas, their state and their isolation."""

import dataclasses
import datetime
import enum
import gc
import sqlite3
import threading
import weakref
from typing import Literal, Optional

import pytest
from support.playing import SOLUTION, make_arena, one_turn, play, ready

import sparring
from sparring.envs.schemas import Signature
from sparring.envs.snapshots import snapshot
from sparring.types import Fault, Stop, Task
from sparring.usercode import load_object


class Size(enum.Enum):
    SMALL = "small"


@dataclasses.dataclass
class Item:
    title: str
    size: Size


def results(episode):
    return [action.result.text for turn in episode.turns for action in turn.actions]


def test_type_hints_become_schemas():
    def tool(mode: Literal["a", "b"], grid: list[list[int]], limit: Optional[int] = None):  # noqa: UP045
        """Do it.

        Args:
            mode: Which way.
        """

    described = Signature("tool", tool).tool
    properties = described.parameters["properties"]
    assert (described.description, described.parameters["required"]) == ("Do it.", ["mode", "grid"])
    assert properties["mode"] == {"enum": ["a", "b"], "type": "string", "description": "Which way."}
    assert properties["grid"]["items"] == {"type": "array", "items": {"type": "integer"}}
    assert properties["limit"]["anyOf"] == [{"type": "integer"}, {"type": "null"}]


def unhinted(value): ...
def variadic(*values: int): ...
def opaque(value: sqlite3.Connection): ...


@pytest.mark.parametrize("function", [unhinted, variadic, opaque])
def test_unsupported_hints_fail_at_registration(function):
    with pytest.raises(sparring.InputError, match=f"tool '{function.__name__}'"):
        make_arena([function])


def test_arguments_arrive_as_the_hinted_types():
    def add(item: Item, schema: datetime.date):
        return f"{item.size.name} {item.title} {schema.year}"

    call = '[add(item={"title": "Hat", "size": "small"}, schema="2020-01-02")]'
    assert results(play([call, "yes"], one_turn(), make_arena([add]))) == ["SMALL Hat 2020"]


@pytest.mark.parametrize(
    ("call", "fault", "words"),
    [
        ("[len(obj='x')]", Fault.UNKNOWN_TOOL, "no tool is named len"),
        ("[__init__()]", Fault.UNKNOWN_TOOL, "no tool is named"),
        ("[refund_order(order_id='x')]", Fault.BAD_ARGUMENTS, "order_id"),
        ("[refund_order(order_id=1, fast=True)]", Fault.BAD_ARGUMENTS, "fast"),
        ("[find_order(customer='Bob')]", Fault.TOOL_ERROR, "KeyError: 'Bob'"),
    ],
)
def test_mistakes_are_observations_and_only_tools_run(call, fault, words):
    episode = play([call, *SOLUTION])
    assert episode.turns[0].actions[0].result.fault == fault
    assert words in episode.messages[2].content
    assert episode.success


def test_episodes_start_clean_and_are_released():
    alive = weakref.WeakSet()

    class Disk:
        def __init__(self, files):
            self.files = files
            alive.add(self)

        def touch(self, name: str):
            self.files.append(name)
            return len(self.files)

    arena, task = make_arena(Disk), one_turn().model_copy(update={"state": {"files": []}})
    assert [results(play(["[touch(name='a')]", "yes"], task, arena)) for _ in "ab"] == [
        ["1"],
        ["1"],
    ]
    gc.collect()
    assert not alive


def test_a_module_gets_fresh_globals_and_keeps_the_unnamed_ones_private(tmp_path):
    (tmp_path / "counter.py").write_text(
        "from os import getcwd\nAPI_KEY = 'secret'\ncount = 0\n"
        "def bump(by: int):\n    global count\n    count += by\n    return count\n"
    )
    arena = make_arena(load_object(str(tmp_path / "counter.py"), "env.tools"))
    task = one_turn(expect={"count": 2})
    assert [tool.name for tool in ready(arena, task).tools] == ["bump"]
    for _ in range(2):
        episode = play(["[bump(by=2)]", "Done."], task, arena)
        assert (episode.success, episode.turns[0].state) == (True, {"count": 2})


def test_private_attributes_are_not_stored_and_stay_on_one_thread():
    class Database:
        def __init__(self):
            self._connection = sqlite3.connect(":memory:")

        def two(self):
            return self._connection.execute("select 2").fetchone()

    episode = play(["[two()]", "yes"], one_turn(), make_arena(Database))
    assert (results(episode), episode.turns[0].state) == (["[2]"], {})


def test_state_that_cannot_be_compared_is_named():
    class Leaky:
        def __init__(self):
            self.connection = threading.Lock()

        def noop(self): ...

    with pytest.raises(sparring.InputError, match="Rename it '_connection'"):
        ready(make_arena(Leaky), one_turn())


def test_snapshots_are_order_free_json():
    value = {1: {"b", "a"}, "item": Item("Hat", Size.SMALL), "on": datetime.date(2020, 1, 2)}
    expected = {"1": ["a", "b"], "item": {"title": "Hat", "size": "small"}, "on": "2020-01-02"}
    assert snapshot(value) == expected


def test_a_task_can_offer_only_some_tools():
    task = Task(tools=["find_order"], turns=[{"user": "Go.", "answer": "yes"}])
    arena = make_arena()
    episode = play(["[refund_order(order_id=1)]", "yes"], task, arena)
    assert "refund_order" not in arena.template.decode(episode.segments[0].context)
    assert episode.turns[0].actions[0].result.fault == Fault.UNKNOWN_TOOL


def test_an_env_that_cannot_replay_is_judged_by_its_calls_and_may_break():
    sent = []

    class Mail(sparring.Env):
        async def start(self):
            return [sparring.Tool(name="send")]

        async def call(self, call):
            sent.append(call.arguments["to"])
            return sparring.Result("sent")

    arena, task = make_arena(Mail), one_turn(calls=[{"name": "send", "arguments": {"to": "a"}}])
    assert play(["[send(to='a')]", "Done."], task, arena).success
    assert not play(["[send(to='b')]", "Done."], task, arena).success
    assert sent == ["a", "b"]
    broken = play(["[send()]"], task, arena)
    assert (broken.stop, broken.reward) == (Stop.ENV_ERROR, None)
