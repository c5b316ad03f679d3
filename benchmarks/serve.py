"""Times `sparring serve` under one client and under sixteen, on the same conversations.

It plays 48 of the demo's held-out conversations through the `openai` client, against a fresh server
each time.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import openai
from workloads import demo_tasks

from sparring.chat.openai_format import tool_entry
from sparring.envs.toolbox import Toolbox
from sparring.recipes.helpdesk import HelpDesk

TOOLS = [tool_entry(signature.tool) for signature in Toolbox(HelpDesk).signatures.values()]
MOST_REPLIES = 4


@contextmanager
def served(run, precision):
    """A fresh server, so that neither side finds the other's tokens in the cache."""
    command = [sys.executable, "-m", "sparring", "serve", run, "--port", "0"]
    command += ["--set", f"engine.precision={precision}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr:
                if url := re.search(r"http://\S+/v1", line):
                    yield url[0]
                    return
                sys.stderr.write(line)
            sys.exit("The server did not start.")
        finally:
            server.terminate()


async def converse(client, task):
    """The replies to a task's turns, with its tools run here, and the tokens that they took."""
    desk, messages, replies, tokens = HelpDesk(**task.model_copy(deep=True).state), [], [], 0
    for turn in task.turns:
        messages.append({"role": "user", "content": turn.user})
        for _ in range(MOST_REPLIES):
            answer = await client.chat.completions.create(
                model="agent", messages=messages, tools=TOOLS, temperature=0, max_tokens=32
            )
            message, tokens = answer.choices[0].message, tokens + answer.usage.completion_tokens
            calls = message.tool_calls or []
            replies.append([message.content, [call.function.model_dump() for call in calls]])
            messages.append(message.model_dump(exclude_none=True))
            for call in calls:
                try:
                    result = getattr(desk, call.function.name)(
                        **json.loads(call.function.arguments)
                    )
                except (LookupError, TypeError, AttributeError) as error:
                    result = f"Error: {error}"
                messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})
            if not calls:
                break
    return replies, tokens


async def measure(url, tasks, clients):
    slots = asyncio.Semaphore(clients)
    async with openai.AsyncOpenAI(base_url=url, api_key="none") as client:

        async def in_turn(task):
            async with slots:
                return await converse(client, task)

        await converse(client, demo_tasks("train")[0])  # both sides start with the tool list cached
        started = time.perf_counter()
        replies, tokens = zip(*await asyncio.gather(*map(in_turn, tasks)), strict=True)
        return replies, sum(tokens) / (time.perf_counter() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a finished run of the demo")
    parser.add_argument("--conversations", type=int, default=48)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    options = parser.parse_args()
    tasks, sides = demo_tasks("test")[: options.conversations], {}
    for clients in (1, 16):
        with served(options.run, options.precision) as url:
            sides[clients] = asyncio.run(measure(url, tasks, clients))
    result = {
        "conversations": len(tasks),
        "same_replies": sum(a == b for a, b in zip(sides[1][0], sides[16][0], strict=True)),
        "tokens_per_second": {clients: rate for clients, (_, rate) in sides.items()},
        "speedup": sides[16][1] / sides[1][1],
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
