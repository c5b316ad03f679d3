"""Two baselines that change only the prompt: ReAct and Reflexion."""

from collections.abc import Sequence
from dataclasses import replace

from sparring.chat.calls import without_reasoning
from sparring.remote.client import NoReply
from sparring.rollout.player import Player
from sparring.rollout.referee import Attempt
from sparring.rollout.transcript import clipped, transcript
from sparring.seeds import derive_seed
from sparring.types import Episode, Message, Stop

_THINK = "Before each action, write one line that begins 'Thought:' and says what to do next."
_REFLECT = "That attempt failed. In one or two sentences, say why, and what to do differently."
_REFLECTION_CHARACTERS = 600


def thinking(attempt: Attempt) -> Attempt:
    """ReAct: the agent is asked to reason before it acts."""
    return attempt.advised(_THINK)


def play_reflecting(player: Player, attempts: Sequence[Attempt], tries: int) -> list[Episode]:
    """Reflexion: each attempt's last try. Being told of a failure is help that others lack."""
    latest, episodes = list(attempts), player.play(attempts)
    for number in range(1, tries):
        failed = [n for n, one in enumerate(episodes) if not (one.success or one.error)]
        reflections = player.gather([_reflect(player, latest[n], episodes[n]) for n in failed])
        for n, reflection in zip(failed, reflections, strict=True):
            again = replace(latest[n], seed=derive_seed(attempts[n].seed, "try", number))
            latest[n] = again.advised(reflection) if reflection else again
        retried = player.play([latest[n] for n in failed], forgiven=1)
        for n, episode in zip(failed, retried, strict=True):
            episodes[n] = episode
    return episodes


async def _reflect(player: Player, attempt: Attempt, episode: Episode) -> str:
    request = f"Task: {episode.task.turns[0].user}\n{transcript(episode)}\n\n{_REFLECT}"
    messages = [Message("user", request)]
    try:
        reply = await player.ask(attempt.seed, attempt.temperature, messages, None, whole=False)
    except NoReply:
        return ""
    text = "" if isinstance(reply, Stop) else without_reasoning(reply)
    return clipped(text, _REFLECTION_CHARACTERS)
