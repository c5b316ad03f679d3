"""Episodes: their limits, their stop reasons and their concurrency."""

import asyncio
import threading

import pytest
import torch
from support.models import tiny_model
from support.playing import REFUND_TASK, REFUND_TURN, SOLUTION, make_arena, one_turn, play, ready

from sparring.engine.engine import Engine
from sparring.engine.requests import Request
from sparring.engine.sampling import LocalSampler
from sparring.engine.settings import EngineSettings
from sparring.errors import SparringError
from sparring.objectives.sft import sft_terms
from sparring.rewards.reward import make_reward
from sparring.rewards.scoring import Grader
from sparring.rewards.settings import RewardSettings
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.reference import demonstrate
from sparring.rollout.runner import LocalRunner
from sparring.segments import LossTerm
from sparring.types import Fault, Stop, Task


class EchoSampler(LocalSampler):
    """Repeats what the user said as its first reply, and then says yes."""

    def __init__(self, template):
        super().__init__(capacity=1)
        self.template = template

    def forget(self): ...

    def advance(self, drafts):
        for draft in drafts:
            role, _, said = (
                self.template.decode(draft.tokens).split("<|im_start|>")[-2].partition("\n")
            )
            text = said.rstrip() if role == "user" else "yes<|im_end|>"
            draft.tokens += self.template.encode(text)
            draft.logprobs.append(0.0)


def play_together(loop, arena, prompts, reward=None):
    grader = Grader(make_reward(RewardSettings(), reward))
    runner = LocalRunner(arena, grader, loop, arena.template, EchoSampler(arena.template))
    return runner.play(
        [RolloutRequest(ready(arena, one_turn(prompt)), 0, 1.0) for prompt in prompts]
    )


def long_result():
    return "x" * 100


def test_several_calls_in_a_reply_run_in_order():
    episode = play(["First this. [find_order(customer='Ada'), refund_order(order_id=41)]", "Done."])
    assert [message.content for message in episode.messages[2:]] == ["41", "ok", "Done."]
    assert episode.success


def test_only_the_agents_tokens_count_and_carry_loss():
    episode = play(["[long_result()]", "yes"], one_turn(), make_arena([long_result]))
    trained = [
        segment.completion for term in sft_terms(episode.segments) for segment in term.segments
    ]
    assert episode.generated_tokens == sum(map(len, trained)) == len("[long_result()]yes") + 2


def test_an_episode_stops_at_the_context_limit():
    prompt = len(play(["yes"], one_turn(), make_arena([long_result])).segments[0].context)

    def with_room(room, replies):
        return play(
            replies, one_turn(), make_arena([long_result], max_context_tokens=prompt + room)
        )

    assert with_room(64, ["[long_result()]"]).stop == Stop.CONTEXT_LENGTH
    cut = with_room(len("[long_result()]"), ["[long_result()] and"])
    assert (cut.stop, cut.turns[0].actions) == (Stop.CONTEXT_LENGTH, [])
    exact = with_room(len("yes") + 1, ["yes"])
    assert (exact.stop, exact.reward) == (Stop.DONE, 1)


def test_running_out_keeps_the_reward_already_earned():
    task = Task(state=REFUND_TASK.state, turns=[REFUND_TURN, {"user": "Say yes.", "answer": "yes"}])
    episode = play([*SOLUTION, "y" * 500], task)
    assert (episode.stop, episode.reward) == (Stop.REPLY_LENGTH, 0.5)


@pytest.mark.parametrize(
    "body",
    ['{"name": "refund_order"', '{"arguments": {}}', '{"name": "refund_order", "arguments": "41"}'],
)
def test_a_malformed_call_runs_nothing_and_uses_a_reply(body):
    good = '<tool_call>{"name": "refund_order", "arguments": {"order_id": 41}}</tool_call>'
    arena = make_arena(call_format="hermes", max_replies_per_turn=2)
    episode = play([f"{good}<tool_call>{body}</tool_call>"] * 2, arena=arena)
    assert [action.result.fault for action in episode.turns[0].actions] == [Fault.MALFORMED] * 2
    assert "Error: write a call as valid JSON" in arena.template.decode(episode.segments[1].context)
    assert (episode.stop, episode.turns[0].state["refunded"]) == (Stop.REPLY_LIMIT, [])


def test_training_can_cut_lost_episodes_short():
    wasteful = [SOLUTION[0]] * 3 + SOLUTION
    assert play(wasteful, spare_calls=0).stop == Stop.OFF_COURSE
    assert play(wasteful, spare_calls=1).success
    task = Task(state=REFUND_TASK.state, turns=[REFUND_TURN] * 2)
    assert play(["No."], task, spare_calls=9).stop == Stop.OFF_COURSE


def test_a_hung_tool_costs_only_its_episode(loop):
    release, before = threading.Event(), set(threading.enumerate())

    def hang():
        release.wait()

    async def hang_async():
        await asyncio.Event().wait()

    arena = make_arena([hang, hang_async, long_result], timeout=1)
    episodes = play_together(loop, arena, ["[hang()]", "[hang_async()]", "[long_result()]"])
    assert [episode.stop for episode in episodes] == [Stop.TIMEOUT, Stop.TIMEOUT, Stop.DONE]
    assert {thread.daemon for thread in set(threading.enumerate()) - before} == {True}
    release.set()


def test_a_slow_tool_does_not_hold_up_sampling_for_others(loop):
    other_finished = threading.Event()

    def wait():
        return other_finished.wait(4)

    def reward(episode):
        other_finished.set()
        return 0

    arena = make_arena([wait, long_result])
    slow, _ = play_together(loop, arena, ["[wait()]", "[long_result()]"], reward)
    assert slow.turns[0].actions[0].result.text == "true"


@pytest.mark.parametrize(("seconds", "cached"), [(0, True), (0.6, False)])
def test_batches_that_a_slow_tool_shaped_never_reach_a_gradient(loop, seconds, cached):
    engine = Engine(tiny_model(), EngineSettings(device="cpu", precision="fp32"))

    async def ask(delay):
        await asyncio.sleep(delay)
        return await engine.sampler.sample(Request((1, 2, 3), 2, 1.0, 0, frozenset()))

    def play():
        asking = [loop.submit(ask(delay)) for delay in (0, seconds)]
        engine.sampler.serve(lambda: sum(not request.done() for request in asking))
        return asking[0].result()

    engine.backward([LossTerm((engine.sample_for_training(play),), torch.sum)])
    assert bool(engine.tokens_replayed) == cached


@pytest.mark.parametrize(
    ("waits", "patience"),
    [([0.1, 0.1, 0.1], 0.25), ([0.2, 0.1, 0.1], 0.125), ([0.2, 0.2, 0], 0), ([0.3, 0, 0], 0)],
)
def test_one_long_wait_is_borne_and_a_second_is_not(monkeypatch, waits, patience):
    sampler, given = Engine(tiny_model(), EngineSettings(device="cpu")).sampler, []
    monkeypatch.setattr(sampler, "_collect", lambda *a: given.append(a[2]) or waits[len(given) - 1])
    sampler.serve(lambda: len(waits) - len(given))
    assert (given[-1], sampler.repeatable) == (patience, patience > 0)


def test_persistent_failure_stops_the_run(loop):
    with pytest.raises(SparringError, match=r"3 of 3 episodes .*ZeroDivisionError"):
        play_together(loop, make_arena(concurrency=2), ["yes"] * 3, lambda _: 1 / 0)


def test_a_demonstration_is_what_a_perfect_agent_would_sample():
    arena = make_arena()
    assert (
        demonstrate(arena.template, ready(arena, REFUND_TASK)).segments == play(SOLUTION).segments
    )


def test_the_tool_order_follows_its_seed():
    prompts = [play(["No."], tool_order=seed).segments[0].context for seed in [0, *range(8)]]
    assert prompts[0] == prompts[1]
    assert len(set(prompts)) == 2
