"""Logs, in each format, read as they were meant."""

import csv
import json
import tempfile
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import formats
from support.formats import TOOLS, WRAPPED, said
from support.playing import make_arena, play_in, ready, results

import sparring
from sparring import InputError
from sparring.data.logs import read_logs
from sparring.data.tasks import read_task, read_tasks
from sparring.envs.decisions import decisions_of
from sparring.rollout.reference import demonstrate
from sparring.types import Call, Task

words = st.text('ab "\\{[\u00e9\u5317', min_size=1, max_size=6).map(lambda text: f"w{text}w")
made = st.one_of(
    st.tuples(st.just("find"), st.fixed_dictionaries({"city": words}), words),
    st.tuples(st.just("book"), st.fixed_dictionaries({"seats": st.integers(0, 9)}), words),
)
rounds = st.lists(st.lists(made, min_size=1, max_size=3), max_size=2)
conversations = st.lists(st.tuples(words, rounds, words), min_size=1, max_size=3)
ASKED = said("user", "To Oslo.")


def saved(folder, rows):
    (path := Path(folder, "logs.jsonl")).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def tasks_in(rows):
    with tempfile.TemporaryDirectory() as folder:
        return list(read_tasks(saved(folder, rows)).values())


def calling(*calls, **more):
    listed = [{"id": id, "function": {"name": n, "arguments": json.dumps(a)}} for id, n, a in calls]
    return {"role": "assistant", "tool_calls": listed} | more


def finding(city, id="a", **more):
    return calling((id, "find", {"city": city}), **more)


def result(id, content):
    return said("tool", content) | {"tool_call_id": id}


def log_of(*messages, **more):
    task = read_task({"messages": [ASKED, *messages]} | more, "here")
    return [entry.content or [call.arguments for call in entry.calls] for entry in task.log[1:]]


@pytest.mark.parametrize("writer", formats.WRITERS)
@given(conversations)
def test_one_conversation_gives_the_same_task_in_each_format(writer, turns):
    [task] = tasks_in(writer(turns))
    assert [task] == tasks_in(formats.openai(turns))
    assert (task.system, [tool.model_dump() for tool in task.offered]) == (formats.SYSTEM, TOOLS)
    returned = [one[2] for _, rounds, _ in turns for calls in rounds for one in calls]
    assert [entry.content for entry in task.log if entry.role == "tool"] == returned


@given(words, st.lists(made, min_size=1, max_size=3))
def test_an_xlam_row_is_a_conversation_that_ends_at_its_calls(query, calls):
    types = {"find": ("city", "str"), "book": ("seats", "int")}
    tools = [
        {"name": name, "description": f"It can {name}.", "parameters": {key: field}}
        for name, (key, kind) in types.items()
        for field in [{"type": kind, "description": "Which."}]
    ]
    answers = [{"name": name, "arguments": arguments} for name, arguments, _ in calls]
    row = {"id": 1, "query": query, "tools": json.dumps(tools), "answers": json.dumps(answers)}
    messages = formats.chat([(query, [calls], "-")])[1:3]
    assert tasks_in([row]) == tasks_in([{"messages": messages, "tools": WRAPPED}])


def test_xlams_types_become_a_schema():
    fields = {"a": {"type": "List[int]"}, "b": {"type": "str, optional", "default": "x"}}
    tools = [{"name": "f", "parameters": fields | {"type": {"type": "Callable"}}}]
    [task] = tasks_in([{"query": "Go.", "tools": tools, "answers": [{"name": "f"}]}])
    assert task.offered[0].parameters == {
        "type": "object",
        "properties": {
            "a": {"type": "array", "items": {"type": "integer"}},
            "b": {"type": "string", "default": "x"},
            "type": {},
        },
        "required": ["a", "type"],
    }


@given(conversations)
def test_init_writes_tasks_that_read_as_the_logs_do(turns):
    with tempfile.TemporaryDirectory() as folder:
        [logged] = read_tasks(path := saved(folder, formats.otel(turns))).values()
        sparring.init(folder, logs=path)
        [task] = read_tasks(Path(folder, "train.jsonl")).values()
    assert task == logged.model_copy(update={"system": None, "offered": None})


def test_the_earlier_form_of_calls_and_tools():
    call = {"role": "assistant", "function_call": {"name": "find", "arguments": '{"city": "Oslo"}'}}
    messages = [ASKED, call, said("function", "9") | {"name": "find"}]
    [task] = tasks_in([{"messages": messages, "functions": TOOLS}])
    assert (task.offered[0].description, task.log[-1].content) == ("It can find.", "9")


def test_langchains_calls_and_tools_in_a_langfuse_trace_and_table(tmp_path):
    reply = {"role": "assistant", "tool_calls": [{"name": "find", "args": {"city": "Oslo"}}]}
    row = {"type": "GENERATION", "input": [ASKED, said("tool", WRAPPED[0])], "output": reply}
    [task] = tasks_in([{"input": "Hi.", "output": "Bye.", "observations": [row]}])
    assert [tool.name for tool in task.offered] == ["find"]
    assert task.turns[0].calls == [Call(name="find", arguments={"city": "Oslo"})]
    with (path := tmp_path / "export.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [row, ["GENERATION", json.dumps(row["input"]), json.dumps(reply)]]
        )
    assert [logged.log for logged in read_logs(path).values()] == [task.log]


def test_a_result_goes_to_the_call_whose_id_it_has():
    oslo, rome = {"city": "Oslo"}, {"city": "Rome"}
    both = calling(("a", "find", oslo), ("b", "find", rome))
    assert log_of(both, result("b", "2")) == [[oslo, rome], [], "2"]
    late = [finding("Oslo"), said("assistant", "Wait."), finding("Rome", "b")]
    assert log_of(*late, result("b", "2"), result("a", "1")) == [[oslo], "1", "Wait.", "2"]
    again = [finding("Oslo"), result("a", "1"), finding("Rome"), result("a", "2")]
    assert log_of(*again) == [[oslo], "1", [rome], "2"]
    named = calling((None, "find", oslo), (None, "book", {}))
    assert log_of(named, said("tool", "2") | {"name": "book"}, said("tool", "1"))[1:] == ["1", "2"]


def test_a_call_without_a_result_takes_no_later_one():
    messages = [ASKED, finding("Oslo"), ASKED, finding("Rome", "b"), result("b", "2")]

    def find(city: str): ...

    whole = ready(make_arena([find]), read_task({"messages": messages}, "here"))
    assert [turn.actions[0].result.text for turn in whole.reference] == ["", "2"]


@pytest.mark.parametrize("value", [{"a": None}, [{"text": "x", "id": 1}], [1, 2], [], 7, False])
def test_a_result_saved_as_a_value_is_its_json(value):
    assert json.loads(log_of(finding("Oslo"), result("a", value))[1]) == value


def test_a_null_stays_only_where_it_was_meant():
    def arguments(given, kind):
        schema = {"type": "object", "properties": {"city": {"type": kind}, "other": None}}
        call = {"role": "assistant", "tool_calls": [{"name": "find", "arguments": given}]}
        return log_of(call, tools=[{"name": "find", "parameters": schema}])[0][0]

    assert arguments({"city": None, "seats": None}, "string") == {}
    assert arguments({"city": None, "seats": None}, ["string", "null"]) == {"city": None}
    assert arguments('{"city": null}', "string") == {"city": None}


def test_tags_are_calls_only_in_a_reply():
    call = '<tool_call>{"name": "find", "arguments": {"city": "Oslo"}}</tool_call>'
    task = read_task({"messages": [said("user", call), said("assistant", f"Wait. {call}")]}, "-")
    assert [(entry.content, len(entry.calls)) for entry in task.log] == [(call, 0), ("Wait.", 1)]


@pytest.mark.parametrize(
    ("first_result", "reply", "is_kept"),
    [("30", "It is 12.", False), ("Error: where?", "It is 12.", True), ("30", "12, not 30.", True)],
)
def test_weight_zero_is_never_taught(first_result, reply, is_kept):
    def find(city: str): ...

    mistake = [finding("Nowhere", weight=0), result("a", first_result)]
    messages = [ASKED, *mistake, finding("Oslo"), result("a", "12"), said("assistant", reply)]
    arena = make_arena([find])
    whole = ready(arena, read_task({"messages": messages}, "here"))
    segments = demonstrate(arena.template, whole).segments
    taught = [arena.template.read(segment.completion)[0] for segment in segments]
    assert taught == ['[find(city="Oslo")]', reply]
    assert len(decisions_of(whole)) == 2
    assert ("Nowhere" in arena.template.decode(segments[0].context)) == is_kept


def test_each_conversation_keeps_its_own_tools_and_all_may_write(tmp_path, model_folder):
    by_zip = TOOLS[0] | {
        "parameters": {"type": "object", "properties": {"zip": {"type": "string"}}}
    }
    hinted = TOOLS[1] | {"name": "peek", "annotations": {"readOnlyHint": True}}
    listed = [[by_zip], [TOOLS[0], hinted, TOOLS[1] | {"name": "get_or_create_user"}]]
    calls = [calling(("a", "find", {"zip": "1"})), finding("Oslo")]
    rows = [{"messages": [ASKED, c], "tools": t} for c, t in zip(calls, listed, strict=True)]
    sparring.init(tmp_path, logs=saved(tmp_path, rows))
    env = tomllib.loads((tmp_path / "agent.toml").read_text())["env"]
    assert env["writes"] == ["find", "get_or_create_user"]
    first, second = read_tasks(tmp_path / "train.jsonl").values()
    assert ([tool.model_dump() for tool in first.offered], second.offered) == ([by_zip], None)
    found = sparring.check(tmp_path / "agent.toml", overrides={"model": str(model_folder)})
    assert found["tasks"] == 2


def test_a_replayed_result_is_the_conversations_own_and_comes_in_its_turn(tmp_path, loop):
    def row(name, *balances):
        pairs = [(calling(("a", "balance", {})), result("a", one)) for one in balances]
        greeting = [said("user", "Hi."), said("assistant", "Who?"), said("user", name)]
        return {"messages": [*greeting, *sum(pairs, ()), said("assistant", "There.")]}

    def balance(): ...

    def replayed(name, rows):
        env = {"results": "replay", "recordings": [saved(tmp_path, rows)], "writes": []}
        task = Task(turns=[{"user": text, "answer": "x"} for text in ("Hi.", name)])
        return results(play_in(env, [["x", *["[balance()]"] * 3, "x"]], task, loop, [balance])[0])

    rows = [row("Ada", "1"), row("Ben", "pending", "2"), row("Cy")]
    assert replayed("Ben", rows) == ["pending", "2", "2"]
    for name, known in (("Cy", rows), ("Di", rows), ("Di", rows[:1])):
        assert "nothing is known" in replayed(name, known)[0]
    assert replayed("Di", [row("Ada", "1"), row("Ben", "1")])[0] == "1"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "Hi."}, "no 'messages'"),
        ({"messages": "Hi."}, "not a list"),
        ({"messages": ["Hi."]}, "not a message"),
        ({"messages": [ASKED, result("a", "1")]}, "follows no call"),
        ({"messages": [ASKED, finding("Oslo"), result("b", "1")]}, "the id 'b'"),
        ({"messages": [ASKED, finding("Oslo"), result("a", "1"), result("a", "2")]}, "the id 'a'"),
        (
            {"messages": [ASKED, finding("A"), finding("B", "b"), result("b", "1"), ASKED]},
            "'find' has no",
        ),
        ({"messages": [ASKED, finding("Oslo", weight=0)]}, "no user is answered"),
        ({"messages": [ASKED, said("assistant", "<tool_call>{oops")]}, "no JSON call"),
        ({"messages": [said("user", [{"type": "image"}])]}, "only text.*image"),
        ({"messages": [ASKED, said("assistant", [{"type": "tool_use"}])]}, "'id' is missing"),
        ({"messages": [ASKED], "tools": [TOOLS[0], TOOLS[1] | {"name": "find"}]}, "two of its"),
        ({"messages": [ASKED], "tools": "find"}, "not a list of tools"),
        ({"input": [ASKED, {"type": "web_search_call"}]}, "web_search_call"),
        ({"input": [ASKED], "previous_response_id": "r9"}, "response 'r9'"),
        ({"input": "Hi.", "observations": ["id-1"]}, "only names its observations"),
        ({"call_type": "completion", "messages": "redacted-by-litellm", "response": {}}, "LiteLLM"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named_with_its_row(tmp_path, row, cause):
    path = saved(tmp_path, [{"messages": [ASKED, finding("Oslo")]}, row])
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_logs(path)


def test_a_table_of_prompts_may_leave_the_calls_empty(tmp_path):
    (path := tmp_path / "rows.csv").write_text("prompt;calls;reply\nHello;;Hi there.")
    [logged] = read_logs(path).values()
    assert [entry.content for entry in logged.log] == ["Hello", "Hi there."]
