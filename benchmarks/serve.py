"""Times `sparring serve` beside llama-server, on one model and the same logged conversations.

A client asks for each of a conversation's replies in turn, always with the log's own history, so
that both servers get the same requests. Every side starts afresh, and first answers one other
conversation's opening for each client, so that it has the tool list in its cache.

    python benchmarks/serve.py RUN LOGS.jsonl    # with llama-server on the PATH
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import openai

import sparring
from sparring.exporting.runtimes import llama_server

CONTEXT_TOKENS = 4096


@contextmanager
def sparring_server(run):
    command = [sys.executable, "-m", "sparring", "serve", run, "--port", "0"]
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


async def converse(client, log, most=None):
    """The tokens of the replies to a conversation."""
    places = [n for n, message in enumerate(log["messages"]) if message["role"] == "assistant"]
    tokens = 0
    for place in places[:most]:
        answer = await client.chat.completions.create(
            model="agent",
            messages=log["messages"][:place],
            tools=log["tools"],
            temperature=0,
            max_tokens=160,
        )
        tokens += answer.usage.completion_tokens
    return tokens


async def measure(url, opening, logs, clients):
    slots = asyncio.Semaphore(clients)
    async with openai.AsyncOpenAI(base_url=url, api_key="none", timeout=1800) as client:

        async def in_turn(log):
            async with slots:
                return await converse(client, log)

        await asyncio.gather(*(converse(client, opening, 1) for _ in range(clients)))
        started = time.perf_counter()
        tokens = sum(await asyncio.gather(*map(in_turn, logs)))
        seconds = time.perf_counter() - started
    return {"seconds": round(seconds, 1), "tokens_per_second": round(tokens / seconds, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("logs", type=Path, help="rows of messages; tools.json may lie beside it")
    parser.add_argument("--clients", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--quants", nargs="*", default=["f16", "q8_0"])
    parser.add_argument("--conversations", type=int, default=6, help="at least one a client")
    options = parser.parse_args()
    logs = list(map(json.loads, options.logs.read_text().splitlines()))
    for log in logs:
        log["tools"] = log.get("tools") or json.loads(
            options.logs.with_name("tools.json").read_text()
        )
    with tempfile.TemporaryDirectory() as scratch:
        for quant in options.quants:
            sparring.export(options.run, Path(scratch, quant), gguf=True, quant=quant, check=False)
        for clients in options.clients:
            flags = ["--parallel", str(clients), "--ctx-size", str(clients * CONTEXT_TOKENS)]
            sides = {"sparring": sparring_server(options.run)}
            sides |= {quant: llama_server(Path(scratch, quant), *flags) for quant in options.quants}
            played, result = logs[: max(clients, options.conversations)], {}
            for name, server in sides.items():
                with server as url:
                    result[name] = asyncio.run(measure(url, logs[-1], played, clients))
                print(clients, name, result[name], file=sys.stderr, flush=True)
            ours = result["sparring"]["seconds"]
            ratios = {quant: round(result[quant]["seconds"] / ours, 2) for quant in options.quants}
            print(json.dumps({"clients": clients, **result, "times_as_fast": ratios}), flush=True)


if __name__ == "__main__":
    main()
