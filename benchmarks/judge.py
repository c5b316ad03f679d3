"""Measures how often the judge of variants rejects good ones and spoilt ones.

    python benchmarks/judge.py URL LOGS.jsonl... [--model NAME] [--count 10]

Each file's first 16 conversations are grown, and judged at their first call.
"""

import argparse
import asyncio
import json
from collections import defaultdict
from pathlib import Path

from openai import AsyncOpenAI

from sparring.chat.openai_format import tool_entry
from sparring.data.logs import read_logs
from sparring.envs.replay import PreparedTask
from sparring.growth.grower import Grower
from sparring.growth.judge import BlindJudge
from sparring.types import Call, LogEntry


def opening(log):
    return log[: 1 + next(n for n, entry in enumerate(log) if entry.calls)]


def cases(grower, ready, seed):
    """A variant, the same words with another variant's call, and a last request taken away."""
    good, other = (opening(grower.variant(ready, n).task.log) for n in (seed, seed + 1000))
    yield "good", good
    if other[-1].calls[0].key != good[-1].calls[0].key:
        yield "other values", [*good[:-1], other[-1]]
    vague = [*good[:-2], LogEntry(role="user", content="Let me think about that."), good[-1]]
    if grower.faults(ready, vague) > grower.faults(ready, good):
        yield "a value missing", vague


async def main(options):
    client, rejected = AsyncOpenAI(base_url=options.url, api_key="none"), defaultdict(list)

    async def decide(messages, tools):
        answer = await client.chat.completions.create(
            model=options.model,
            messages=[one.model_dump(exclude_none=True) for one in messages],
            tools=list(map(tool_entry, tools)),
            temperature=0,
            max_tokens=96,
        )
        made = (one.function for one in answer.choices[0].message.tool_calls or [])
        return [Call(name=one.name, arguments=json.loads(one.arguments)) for one in made]

    async def judge(ready, kind, log):
        judging = BlindJudge(decide, ready.task.system or "", ready.tools)
        rejected[kind].append(bool(await judging.complaint(log, len(log) - 1)))

    for path in options.logs:
        logs = list(read_logs(path).values())[:16]
        grower = Grower([PreparedTask(one.task_with_log, "", one.tools, []) for one in logs])
        seeds = enumerate(grower.seeds[: options.count])
        jobs = [judge(ready, *case) for n, ready in seeds for case in cases(grower, ready, n)]
        await asyncio.gather(*jobs)
    for kind, marks in rejected.items():
        print(f"{kind}: {sum(marks)} of {len(marks)} rejected")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--model", default="agent")
    parser.add_argument("--count", type=int, default=10)
    asyncio.run(main(parser.parse_args()))
