"""Tasks from the tools alone."""

import inspect
from collections import Counter
from pathlib import Path

import pytest
from support import desk
from support.commands import assert_refused, run
from support.playing import Shop
from support.servers import scripted_model
from support.variants import calls

import sparring
from sparring.data.tasks import read_tasks

SHOP = inspect.getsource(Shop).replace("orders or {}", "orders or {'Ada': 41, 'Bo': 52}")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def explored(code, name="", **options):
    Path("mine.py").write_text(code)
    found = sparring.init(python=f"mine.py{name}", explore=True, **options)
    drafts = Path("drafts.jsonl")
    return list(read_tasks(drafts).values()) if drafts.exists() else [], found["failures"]


def test_every_tool_gets_tasks_that_wait_for_approval(model_folder):
    tasks, failures = explored(inspect.getsource(desk), ":Desk")
    goals = Counter(calls(task)[-1].name for task in tasks if calls(task))
    assert (len(goals), min(goals.values()) >= 8, failures) == (7, True, [])
    assert {task.kind for task in tasks} == {"act", "ask", "recover", "decline"}
    chains = {tuple(call.name for call in calls(task)) for task in tasks}
    assert ("find_book", "find_member", "lend") in chains
    branches = {call.arguments.get("branch") for task in tasks for call in calls(task)}
    assert branches >= {None, "North", "Harbour"}
    assert Path("train.jsonl").read_text() == ""
    sparring.init(approve=True)
    overrides = {"model": str(model_folder), "rollout.max_context_tokens": 2000}
    assert sparring.check("agent.toml", overrides=overrides)["warnings"] == []


def test_a_free_parameter_takes_values_like_those_where_it_is_written():
    code = """
class Rooms:
    def __init__(self):
        self.rooms = {"12": {"colour": "red", "who": "Ada Lund"}, "14": {"colour": "blue"}}
    def assign(self, room: int, guest: str) -> str:
        self.rooms[str(room)]["who"] = guest
        return "ok"
"""
    given = [call.arguments for task in explored(code)[0] for call in calls(task)[-1:]]
    assert {one["room"] for one in given} == {12, 14}
    assert not {one["guest"] for one in given} & {"red", "blue", "12", "14", "Zqxv"}


def test_a_tool_that_reaches_outside_is_never_called():
    code = (
        SHOP
        + """
    def note(self, text: str) -> str:
        with open("sent.txt", "a") as file:
            file.write(text)
        return "ok"

    def broken(self, order_id: int) -> str:
        raise OSError("down")
"""
    )
    tasks, failures = explored(code)
    assert not Path("sent.txt").exists()
    assert {call.name for task in tasks for call in calls(task)} == {"find_order", "refund_order"}
    assert ("was not called" in failures[0], "down" in failures[1]) == (True, True)


def test_a_teachers_words_replace_only_those_that_it_understands():
    def teacher(request):
        said = request["messages"][-1]["content"]
        if request.get("tools"):
            return [("find_order", {"customer": "Ada"})]
        return f"Hello. {said}"

    with scripted_model(teacher) as (url, _):
        tasks, _ = explored(SHOP, teacher=url)
    reworded = [turn for task in tasks for turn in task.turns if turn.user.startswith("Hello")]
    assert {turn.calls[0].arguments.get("customer") for turn in reworded} == {"Ada"}
    assert len(reworded) < len(tasks)


def test_tools_that_need_a_state_are_refused_with_the_remedy():
    Path("mine.py").write_text(inspect.getsource(Shop).replace("orders=None", "orders"))
    assert_refused(run("init", "--python", "mine.py", "--explore"), "default data")
