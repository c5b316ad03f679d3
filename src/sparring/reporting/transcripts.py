"""Episodes as the page's browser shows them."""

from typing import Any

from sparring.chat.compact import write_call
from sparring.chat.tips import with_tips
from sparring.rewards.checks import first_wrong_call
from sparring.rewards.misses import misses_in
from sparring.types import Conduct, Episode, Task, Turn

_LONGEST_TEXT = 1200
_MOST_MESSAGES = 60


def describe_task(task: Task) -> dict[str, Any]:
    """What was asked, and what would have been right."""
    return {
        "task": task.id,
        "prompt": clip(task.turns[0].user),
        "wanted": [clip(text) for turn in task.turns for text in wanted_in(turn)],
    }


def wanted_in(turn: Turn) -> list[str]:
    """A turn's checks, in words."""
    wanted = ["no call"] if turn.calls == [] else list(map(write_call, turn.calls or []))
    wanted += [f"state: {turn.expect}"] if turn.expect else []
    wanted += [f"answer: {' or '.join(turn.answer)}"] if turn.answer else []
    wanted += [f"says: {phrase}" for phrase in turn.reply_has or []]
    return wanted + (turn.rubric or [])


def describe_episode(episode: Episode) -> dict[str, Any]:
    """An episode's scores and messages, with `wrong` set on its first wrong call."""
    actions = iter(enumerate(action for turn in episode.turns for action in turn.actions))
    wrong = first_wrong_call(episode)
    messages: list[dict[str, Any]] = []
    reply: dict[str, Any] = {}
    logged = episode.turns[0].first_message if episode.task.log and episode.turns else 0
    for place, message in enumerate(with_tips(episode.messages, episode.tips)):
        shown: dict[str, Any] = {"role": message.role, "text": clip(message.content)}
        messages.append(shown)
        if message.role == "assistant":
            reply = shown
        elif message.role == "tool" and place >= logged:
            number, action = next(actions)
            shown["fault"] = action.result.fault is not None
            if number == wrong:
                reply["wrong"] = action.call.name if action.call else "unreadable"
    if (more := len(messages) - _MOST_MESSAGES) > 0:
        left_out = slice(more) if logged else slice(_MOST_MESSAGES, None)  # a decision comes last
        messages[left_out] = [{"role": "system", "text": f"… {more} more messages"}]
    criteria = [item for turn in episode.turns for item in turn.criteria.items()]
    has_references = any(turn.calls is not None for turn in episode.task.turns)
    return {
        "success": episode.success,
        "reward": episode.reward,
        "parts": episode.reward_parts,
        "stop": episode.stop.value,
        "origin": episode.origin.value,
        "error": episode.error and clip(episode.error),
        "unmet": [clip(criterion) for criterion, met in criteria if not met],
        "broken": _broken_rules(episode.conduct) if episode.conduct else [],
        "misses": [miss.value for miss in misses_in(episode)] if has_references else [],
        "invented": [clip(v) for t in episode.turns for v in (*t.invented_arguments, *t.invented)],
        "messages": messages,
    }


def _broken_rules(conduct: Conduct) -> list[str]:
    return conduct.violations + [
        f"{rule} (watched)" for rule, hit in conduct.watched.items() if hit
    ]


def clip(text: str) -> str:
    """As much of a text as the page shows."""
    more = len(text) - _LONGEST_TEXT
    return text if more <= 0 else f"{text[:_LONGEST_TEXT]}… {more} more characters"
