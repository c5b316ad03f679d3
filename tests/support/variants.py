"""Ways to make and inspect variants without a training run."""

import asyncio
import itertools
import json
import re

from sparring.data.tasks import read_tasks
from sparring.envs.providers import env_factory, provider_of
from sparring.envs.settings import EnvSettings
from sparring.methods.curriculum.duplicates import fingerprints
from sparring.methods.curriculum.executor import Executor
from sparring.methods.curriculum.json_client import Budget
from sparring.methods.curriculum.profile import profile_of
from sparring.methods.curriculum.settings import CurriculumSettings
from sparring.methods.curriculum.synthesizer import Order, Sources, Synthesizer, solved
from sparring.recipes import config_file
from sparring.types import Task

PARCELS = list(read_tasks(config_file("curriculum-small").parent / "parcels/train.jsonl").values())


def call(tool, **arguments):
    return {"name": tool, "arguments": arguments}


def task(state, *turns, name="seed", kind=None):
    """Each turn is the user's words and then the calls."""
    listed = [
        turn if isinstance(turn, dict) else {"user": turn[0], "calls": turn[1:]} for turn in turns
    ]
    return Task(id=name, kind=kind, state=state, turns=listed)


def bench_of(tools):
    return Executor(env_factory(provider_of(EnvSettings(tasks="-")), tools), 5.0)


def profile(tools, one):
    async def find():
        return await profile_of(await (executor := bench_of(tools)).trace(one), executor)

    return asyncio.run(find())


def arrivals(tools, seed, others=(), count=1, known=(), solution=None, authors=(), **settings):
    """What comes of `count` orders. `others` are training tasks, and `known` held-out ones."""
    executor, settings = bench_of(tools), CurriculumSettings(**settings)
    budget = Budget(settings.token_budget)
    synthesizer = Synthesizer(settings, 0, executor, lambda _: True, authors, budget, None)
    existing = {mark for one in (seed, *others, *known) for mark in fingerprints(one)}

    async def fill():
        sources = Sources([await executor.trace(one) for one in (solved(seed, solution), *others)])
        orders = [Order(number=n, seed=seed, solution=solution) for n in range(count)]
        return [await synthesizer.fill(one, f"v{one.number}", sources, existing) for one in orders]

    return asyncio.run(fill())


def variants(*arguments, **options):
    found = [arrival.variant for arrival in arrivals(*arguments, **options)]
    assert all(found)
    return found


def words(one):
    return [turn.user for turn in one.turns]


def calls(one):
    return [call for turn in one.turns for call in turn.calls or []]


def asked_for(request):
    """The tool whose call a request wants, or else the first key of its reply."""
    if request.get("tools"):
        return "decision"
    fields = request["response_format"]["json_schema"]["schema"]["properties"]
    return fields["name"]["enum"][0] if "name" in fields else next(iter(fields))


_CUSTOMERS = itertools.count()  # a server is sent no seed


def shop_author(request):
    """Plays every role of a model author well, for the shop, with a new customer each time."""
    question = request["messages"][-1]["content"]
    if asked_for(request) == "decision":
        if question.isdigit():
            return [("refund_order", {"order_id": int(question)})]
        return [("find_order", {"customer": name}) for name in re.findall(r"Eve\d*", question)]
    if asked_for(request) == "call_1":
        story = f"Refund Eve{request.get('seed', next(_CUSTOMERS)) % 10_000}."
        return json.dumps({"call_1": "find_order", "call_2": "refund_order", "story": story})
    customer = next(iter(re.findall(r"Eve\d+", question)), "Eve")
    replies = {
        "find_order": {"name": "find_order", "arguments": {"customer": customer}},
        "refund_order": {"name": "refund_order", "arguments": {"order_id": 77}},
        "edits": {"edits": [{"path": ["orders", customer], "value": 77}]},
        "turn_1": {"turn_1": f"Please pay {customer} back."},
        "request": {"request": "Please pay someone back.", "answer": f"I mean {customer}."},
    }
    return json.dumps(replies[asked_for(request)])
