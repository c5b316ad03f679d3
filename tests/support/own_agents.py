"""Agents as their users write them, for training in place. Tests copy this file."""

import json
import os
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

AT_IMPORT = os.environ.get("OPENAI_BASE_URL")
FIND = {"name": "find", "parameters": {"properties": {"name": {"type": "string"}}}}
TOOLS = [{"type": "function", "function": FIND}]


def ask(messages, **options):
    body = json.dumps({"messages": messages, "tools": TOOLS} | options).encode()
    with urllib.request.urlopen(f"{AT_IMPORT}/chat/completions", body) as response:
        return json.load(response)["choices"][0]["message"]


def opening(task):
    return [{"role": "system", "content": "Help."}, {"role": "user", "content": task["prompt"]}]


def result(call):
    name = json.loads(call["function"]["arguments"])["name"]
    return {"role": "tool", "tool_call_id": call["id"], "content": str(len(name))}


def converse(task, kept=lambda messages: messages):
    messages = opening(task)
    while (reply := ask(kept(messages))).get("tool_calls"):
        messages += [reply, *map(result, reply["tool_calls"])]
    return reply["content"]


def plain(task, base_url):
    assert base_url == AT_IMPORT
    return converse(task) == task["Answer"]


def forgetful(task, _):
    return converse(task, lambda said: said[:1] + said[2:] if said[2:] else said) == task["Answer"]


def delegating(task, _):
    first = ask(messages := opening(task))
    helped = ask([{"role": "user", "content": "Help me."}])["content"]
    answered = {"role": "tool", "tool_call_id": first["tool_calls"][0]["id"], "content": helped}
    return ask([*messages, first, answered])["content"] == task["Answer"]


def stopping(task, _):
    return ask(opening(task), stop=["Result:"])["content"] == task["Answer"]


def unscored(task, _):
    converse(task)


def even(task, _):
    """Gives a random model's groups a signal."""
    text = ask(opening(task))["content"] or "-"
    return sum(ord(one) % 2 == 0 for one in text) / len(text)


def faulty(task, _):
    converse(task)
    if task["fault"] == "raise":
        raise RuntimeError(f"refused {os.environ['SHOP_TOKEN']}")
    if task["fault"] == "exit":
        os._exit(1)
    while task["fault"] == "spin":
        pass
    return {"large": 7, "none": None}.get(task["fault"], 1)


def lingering(task, base_url):
    """Starts a process outside its group, and hangs once the file "hang" is there."""
    reward = even(task, base_url)
    if Path("hang").exists():
        child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        Path(f"pids-{os.getpid()}-{os.getppid()}-{child.pid}").touch()
        time.sleep(300)
    return reward


def elsewhere(task, _):
    return 1


if __name__ == "__main__":
    given = json.load(sys.stdin)
    print(json.dumps({"reward": plain(given, AT_IMPORT)}))
    print(0.25)
