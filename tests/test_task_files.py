"""Every form of task file, as people really save it."""

import json

import pytest

from sparring import InputError
from sparring.data.tasks import read_tasks
from sparring.launch.registry import read_config

TASKS = [
    {"prompt": "Café, or tea; which?", "answer": "4"},
    {"prompt": 'Say "hi"\ntwice', "answer": "hi hi"},
]
CSV = 'prompt,answer\n"Café, or tea; which?",4\n"Say ""hi""\ntwice",hi hi\n'
FORMS = {
    "lines.jsonl": "\n".join(map(json.dumps, TASKS)),
    "array.json": json.dumps(TASKS, indent=2),
    "one-line.json": json.dumps(TASKS),
    "misnamed.jsonl": json.dumps(TASKS, indent=2),
    "plain.csv": CSV,
    "semicolons.csv": CSV.replace('",', '";').replace("t,a", "t;a"),
    "tabs.tsv": CSV.replace('",', '"\t').replace("t,a", "t\ta"),
    "tabs.txt": CSV.replace('",', '"\t').replace("t,a", "t\ta"),
    "case.csv": CSV.replace("prompt,answer", " Prompt , ANSWER"),
    "title.csv": "My prompt list, May,,\n\n" + CSV,
    "excel.csv": "sep=,\n" + CSV.replace("answer\n", "answer,\n,,\n"),
    "notes.csv": CSV.replace("answer\n", "answer,Notes\n").replace("4\n", "4,check this\n"),
    "joined.csv": CSV.replace("4\n", "4\n\nprompt,answer\n"),
}


def read(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return list(read_tasks(tmp_path / name).values())


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_every_form_gives_the_same_tasks(tmp_path, name, encoding, newline):
    tasks = read(tmp_path, name, FORMS[name].replace("\n", newline), encoding)
    assert [(t.turns[0].user, *t.turns[0].answer) for t in tasks] == [
        tuple(t.values()) for t in TASKS
    ]


def test_a_cell_may_hold_json(tmp_path):
    [task] = read(tmp_path, "t.csv", 'prompt;state;calls\nGo;{"a": 1};[{"name": "go"}]')
    assert (task.state, task.turns[0].calls[0].name) == ({"a": 1}, "go")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "question,answer\na,b", "no 'prompt' column"),
        ("t.csv", "prompt,answer\nOne, two?,3", "line 2: column 3 has no header"),
        ("t.csv", 'Title\nprompt,answer\na,b\n"c,d\ne,f', "line 4.*quotes"),
        ("t.csv", "prompt,answer,Answer\na,b,c", "two columns are 'answer'"),
        ("t.csv", "prompt,anser\na,b", "Did you mean 'answer'"),
        ("t.csv", "prompt,answer\na,", "line 2: nothing is checked"),
        ("t.csv", "prompt,calls\na,go()", "'calls' is not valid JSON"),
        ("t.csv", "prompt,answer\n", "has no tasks"),
        ("t.csv", "", "has no tasks"),
        ("t.json", '[\n{"prompt": "a", "answer": "b"},\n{"prompt"}]', "line 3: not valid JSON"),
        ("t.json", '[{"prompt": "a", "answer": "b"}, 3]', "item 2: not a task"),
        ("t.jsonl", 'My tasks\n{"prompt": "a", "answer": "b"}', "line 1: not valid JSON"),
        ("t.jsonl", '{"messages": [{"role": "user", "content": "Hi"}]}', "no user is answered"),
        ("t.jsonl", '{"messages": [{"role": "robot"}]}', "messages.0.role"),
    ],
)
def test_what_is_ambiguous_gets_a_message(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)


def test_openai_messages_become_turns_and_their_beginnings_are_dropped(tmp_path):
    call = {"id": "1", "function": {"name": "find", "arguments": '{"who": "Ada"}'}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "assistant", "content": "Welcome!"},
        {"role": "user", "content": [{"type": "text", "text": "Find Ada."}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "41"},
        {"role": "assistant", "content": "It is 41."},
        {"role": "user", "content": "Thanks."},
        {"role": "assistant", "content": "Welcome."},
    ]
    gateway = {
        "request": {"messages": messages[:-1]},
        "response": {"choices": [{"message": messages[-1]}]},
    }
    lines = [{"messages": messages[:4], "usage": {}}, messages[:6], gateway]
    [task] = read(tmp_path, "log.jsonl", "\n".join(map(json.dumps, lines)))
    assert [entry.content for entry in task.log[2:]] == ["41", "It is 41.", "Thanks.", "Welcome."]
    assert task.model_dump(exclude_defaults=True, exclude={"log"}) == {
        "id": "task-1",
        "system": "Be brief.",
        "turns": [
            {
                "user": "Find Ada.",
                "calls": [{"name": "find", "arguments": {"who": "Ada"}}],
                "reply": "It is 41.",
            },
            {"user": "Thanks.", "calls": [], "reply": "Welcome."},
        ],
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_configurations_read_the_same_however_they_were_saved(project, encoding):
    clean, text = read_config(project, {}), project.read_text()
    project.write_bytes(text.replace("\n", "\r\n\r\n").encode(encoding))
    assert read_config(project, {}) == clean
    for changed, message in [
        (text.replace("[train]", "[Train]"), "Did you mean 'train'"),
        ("; mine" + text, "line 1"),
    ]:
        project.write_text(changed)
        with pytest.raises(InputError, match=message):
            read_config(project, {})
