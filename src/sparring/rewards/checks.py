"""The strict verdict on each turn: reference calls, expected state and answer."""

import re
from collections import Counter
from collections.abc import Iterable

from sparring.envs.replay import is_foreseen
from sparring.rewards.composites import atomic_calls, atomic_keys
from sparring.types import Episode, PlayedTurn, State, Turn

_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
# A number keeps its sign and point, so that -1.5 is not 15; "C++" is not "C".
_WORD = re.compile(r"(?<!\w)-?\d+(?:[.,]\d+)*(?!\w)|\w+[+#]*")


def turn_passed(episode: Episode, index: int) -> bool:
    """Whether a turn was closed with a reply and met every check that it has."""
    return checks_hold(episode, index) and outcome_holds(episode, index)


def outcome_holds(episode: Episode, index: int) -> bool:
    """Whether a turn was closed, and met the checks that it has beside its reference calls."""
    turn, played = episode.task.turns[index], episode.turns[index]
    return _words_and_state_hold(turn, played) and all(map(played.criteria.get, turn.rubric or []))


def checks_hold(episode: Episode, index: int) -> bool:
    """`turn_passed` without the rubric, which is judged only when the episode has ended."""
    if index >= len(episode.turns):
        return False
    turn, played = episode.task.turns[index], episode.turns[index]
    if not _words_and_state_hold(turn, played):
        return False
    if turn.calls is None:
        return True
    if not turn.calls:
        return not played.actions and bool(played.answer)
    return bool(played.actions) and _reference_met(episode, index)


def passes_bfcl(episode: Episode) -> bool:
    """BFCL's official rule: every turn is closed, but those that need no call are not checked."""
    closed = [played for played in episode.turns if played.answer is not None]
    return len(closed) == len(episode.task.turns) and all(
        checks_hold(episode, index) and any(action.call for action in closed[index].actions)
        for index, turn in enumerate(episode.task.turns)
        if turn.calls != []
    )


def stray_calls(episode: Episode) -> int:
    """How many calls of the latest turn failed, or gave a result that its reference does not."""
    index = len(episode.turns) - 1
    if episode.reference is None or episode.task.turns[index].calls is None:
        return 0
    results = Counter(action.result for action in episode.reference[index].actions)
    composites, strays = episode.composites, 0
    # A composite and its atomic calls give unlike results, and either route is right.
    parts = atomic_keys(episode.task.turns[index].calls or [], composites)
    for action in episode.turns[index].actions:
        own = atomic_keys([action.call], composites)
        if results[action.result]:
            results[action.result] -= 1
        elif action.result.fault or not (composites and own <= parts):
            strays += 1
        parts -= own
    return strays


def first_wrong_call(episode: Episode) -> int | None:
    """Among all of an episode's calls, the first in a failed turn that its reference lacks."""
    before = 0
    for index, (turn, played) in enumerate(zip(episode.task.turns, episode.turns, strict=False)):
        unused = Counter(call.key for call in turn.calls or [])
        for number, action in enumerate([] if turn_passed(episode, index) else played.actions):
            key = action.call.key if action.call else ""
            failed = action.result.fault and not is_foreseen(action, turn)
            if failed or (turn.calls is not None and not unused[key]):
                return before + number
            unused[key] -= 1
        before += len(played.actions)
    return None


def contains_all(found: Iterable[str], needed: Iterable[str]) -> bool:
    """Whether `needed` is a sub-multiset of `found`."""
    return Counter(needed) <= Counter(found)


def state_holds(expected: object, actual: object) -> bool:
    """Whether `actual` has what is expected. Tables may hold more keys, unless expected empty."""
    if isinstance(expected, dict) and expected and isinstance(actual, dict):
        return all(k in actual and state_holds(value, actual[k]) for k, value in expected.items())
    return expected == actual


def answer_matches(reply: str, accepted: Iterable[str]) -> bool:
    """Whether the reply, or its last `<answer>` tag, is an accepted answer and no more."""
    words = _words(stated_answer(reply))
    return bool(words) and any(words == _words(answer) for answer in accepted)


def stated_answer(reply: str) -> str:
    """What the reply's last `<answer>` tag holds, or else all of it."""
    return str([reply, *_TAGGED.findall(reply)][-1])


def reply_has(reply: str, phrase: str) -> bool:
    """Whether the phrase's words stand together in the reply."""
    return f" {' '.join(_words(phrase))} " in f" {' '.join(_words(reply))} "


def _words_and_state_hold(turn: Turn, played: PlayedTurn) -> bool:
    return (
        played.answer is not None
        and (not turn.answer or answer_matches(played.answer, turn.answer))
        and all(reply_has(played.answer, phrase) for phrase in turn.reply_has or [])
        and (not turn.expect or state_holds(turn.expect, played.state))
    )


def _words(text: str) -> list[str]:
    words = _WORD.findall(text.casefold()) or text.split()
    return [word for word in words if word not in ("a", "an", "the")] or words


def _reference_met(episode: Episode, index: int) -> bool:
    so_far = [
        action
        for turn, played in zip(episode.task.turns, episode.turns[: index + 1], strict=False)
        for action in played.actions
        if not action.result.fault or is_foreseen(action, turn)
    ]
    expected: State = episode.reference[index].state if episode.reference else {}
    if episode.reference and expected != episode.turns[index].state:
        return False
    if episode.reference and expected:
        needed = (action.result.text for action in episode.reference[index].actions)
        if contains_all((action.result.text for action in so_far), needed):
            return True
        if not episode.composites:  # whose results are unlike those of their atomic calls
            return False
    # With no state to compare, a result such as "sent" proves nothing: the calls must match.
    unused = atomic_calls((action.call for action in so_far), episode.composites)
    for call in atomic_calls(episode.task.turns[index].calls or [], episode.composites):
        if call not in unused:
            return False
        unused.remove(call)
    return True
