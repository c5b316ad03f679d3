"""Two baselines that change only the prompt: ReAct and Reflexion."""

from collections.abc import Sequence
from dataclasses import replace

from sparring.chat.calls import without_reasoning
from sparring.llm import NoReply
from sparring.rollout.episode import RolloutRequest
from sparring.rollout.runner import RolloutRunner
from sparring.rollout.transcript import clipped, transcript
from sparring.seeds import derive_seed
from sparring.types import Episode, Message

_THINK = "Before each action, write one line that begins 'Thought:' and says what to do next."
_REFLECT = "That attempt failed. In one or two sentences, say why, and what to do differently."
_REFLECTION_CHARACTERS = 600


def play_reflecting(
    runner: RolloutRunner, requests: Sequence[RolloutRequest], tries: int
) -> list[Episode]:
    """Play with ReAct's prompt, and return each request's last try.

    With several `tries` this is Reflexion. Being told of a failure is help that other modes lack.
    """
    latest = [request.advised(_THINK) for request in requests]
    episodes = runner.play(latest)
    for number in range(1, tries):
        failed = [n for n, one in enumerate(episodes) if not (one.success or one.error)]
        reflections = runner.gather([_reflect(runner, latest[n], episodes[n]) for n in failed])
        for n, reflection in zip(failed, reflections, strict=True):
            again = replace(latest[n], seed=derive_seed(requests[n].seed, "try", number))
            latest[n] = again.advised(reflection) if reflection else again
        retried = runner.play([latest[n] for n in failed], forgiven=1)
        for n, episode in zip(failed, retried, strict=True):
            episodes[n] = episode
    return episodes


async def _reflect(runner: RolloutRunner, request: RolloutRequest, episode: Episode) -> str:
    question = f"Task: {episode.task.turns[0].user}\n{transcript(episode)}\n\n{_REFLECT}"
    try:
        reply = await runner.language_model().reply(
            [Message("user", question)], seed=request.seed, temperature=request.temperature
        )
    except NoReply:
        return ""
    return clipped(without_reasoning(reply.text), _REFLECTION_CHARACTERS)
