"""Ways to play episodes and sample without a training run."""

import asyncio
from dataclasses import dataclass
from functools import partial

from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.envs.providers import env_factory, provider_of
from sparring.envs.replay import prepare_task
from sparring.envs.settings import EnvSettings
from sparring.launch.registry import read_config
from sparring.prepare.task_set import make_episode_runner, make_grader, prepare_tasks
from sparring.rewards.reward import make_reward
from sparring.rewards.scoring import Grader
from sparring.rewards.settings import RewardSettings
from sparring.rollout.agents import LocalAgent
from sparring.rollout.episode import EpisodeRunner, RolloutRequest
from sparring.rollout.settings import RolloutSettings
from sparring.segments import Segment
from sparring.types import Task
from support.models import tiny_tokenizer


class Shop:
    def __init__(self, orders=None):
        self.orders = orders or {}
        self.refunded = []

    def find_order(self, customer: str) -> int:
        """Look up an order."""
        return self.orders[customer]

    async def refund_order(self, order_id: int) -> str:
        """Refund an order."""
        self.refunded.append(order_id)
        return "ok"


FIND = {"name": "find_order", "arguments": {"customer": "Ada"}}
REFUND = {"name": "refund_order", "arguments": {"order_id": 41}}
REFUND_TURN = {"user": "Refund Ada.", "calls": [FIND, REFUND]}
REFUND_TASK = Task(id="refund", state={"orders": {"Ada": 41}}, turns=[REFUND_TURN])
SOLUTION = ['[find_order(customer="Ada")]', "[refund_order(order_id=41)]", "Done."]


def one_turn(user="Go.", **checks):
    return Task(turns=[{"user": user, **(checks or {"answer": "yes"})}])


@dataclass(frozen=True)
class Arena(EpisodeRunner):
    template: ChatTemplate = None


def make_arena(tools=Shop, call_format="compact", timeout=5.0, **limits):
    template = ChatTemplate(tiny_tokenizer(), ChatSettings(format=call_format))
    limits = RolloutSettings(**{"max_reply_tokens": 200} | limits)
    return Arena(
        env_factory(provider_of(EnvSettings(tasks="-")), tools), limits, timeout, template=template
    )


def ready(arena, task):
    return asyncio.run(prepare_task(arena.env_factory, task, "here", arena.timeout))


def play(replies, task=REFUND_TASK, arena=None, reward=None, **attempt):
    """A scored episode in which the agent says `replies`, each a text or token ids."""
    arena = arena or make_arena()
    agent = partial(LocalAgent, arena.template, arena.limits, saying(replies, arena.template))
    prepared = ready(arena, task) if isinstance(task, Task) else task
    episode = asyncio.run(arena.play(RolloutRequest(prepared, 0, 1.0, **attempt), agent))
    asyncio.run(Grader(make_reward(RewardSettings(), reward)).grade(episode))
    return episode


def play_in(env, scripts, task, loop, tools=None, call_format="compact", **tables):
    """Scored episodes under `[env]` settings. Each script is an agent's replies, in order."""
    config = read_config({"env": {"tasks": "-"} | env} | tables, {"rollout.max_reply_tokens": 200})
    episode_runner, grader = (
        make_episode_runner(config, loop, tools),
        make_grader(config, loop, None),
    )
    [prepared] = prepare_tasks(episode_runner, {"here": task}, loop)
    template = ChatTemplate(tiny_tokenizer(), ChatSettings(format=call_format))

    async def play_one(replies):
        agent = partial(LocalAgent, template, episode_runner.limits, saying(replies, template))
        await grader.grade(
            episode := await episode_runner.play(RolloutRequest(prepared, 0, 1.0), agent)
        )
        return episode

    return [loop.submit(play_one(replies)).result() for replies in scripts]


def saying(replies, template):
    """An agent that says `replies`, each a text, token ids or a function that gives either."""
    script = iter(replies)

    async def write(context, max_tokens, _):
        reply = next(script)
        reply = reply() if callable(reply) else reply
        ids = template.encode(reply) if isinstance(reply, str) else reply
        return Segment(context, (*ids, template.end_of_turn)[:max_tokens])

    return write


def results(episode):
    return [action.result.text for turn in episode.turns for action in turn.actions]


class Script:
    """A sampler that says the next of its `replies`."""

    def __init__(self, template):
        self.template, self.replies = template, []

    async def sample(self, request):
        ids = (*self.template.encode(self.replies.pop(0)), self.template.end_of_turn)
        return Segment(request.context, ids, (-0.5,) * len(ids))

    def serve(self, players):
        pass
