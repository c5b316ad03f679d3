"""The strict verdict on each turn: reference calls, expected state and answer."""

import json
from collections import Counter
from collections.abc import Iterable

from sparring.rewards.composites import atomic_calls, atomic_keys
from sparring.rewards.matching import answer_matches, reply_has
from sparring.types import Action, Call, Episode, PlayedTurn, State, Turn

_TRIES = 2  # of one call with one result, beyond those that the reference makes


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
    is_mute = played.answer == "" and not played.is_over and not episode.official
    return not is_mute and _words_and_state_hold(turn, played) and calls_hold(episode, index)


def calls_hold(episode: Episode, index: int) -> bool:
    """Whether a turn's calls do what its reference's do, or it speaks where that only speaks."""
    turn, played = episode.task.turns[index], episode.turns[index]
    if turn.calls is None:
        return True
    if not turn.calls:
        return not played.actions and bool(played.answer)
    if episode.task.decision is not None:
        return played.is_over
    return bool(played.actions) and _reference_met(episode, index)


def wrote_unasked(episode: Episode, index: int) -> bool:
    """Whether a failed turn wrote with a tool that its reference does not use."""

    def tools(names: Iterable[str]) -> set[str]:
        return {part.name for n in names for part in episode.composites.get(n, [Call(name=n)])}

    asked = tools(call.name for call in episode.task.turns[index].calls or [])
    return not tools(episode.turns[index].stray_writes) <= asked and not calls_hold(episode, index)


def passes_bfcl(episode: Episode) -> bool:
    """BFCL's official rule: every turn is closed, but those that need no call are not checked."""
    closed = [played for played in episode.turns if played.answer is not None]
    return len(closed) == len(episode.task.turns) and all(
        checks_hold(episode, index) and any(action.call for action in closed[index].actions)
        for index, turn in enumerate(episode.task.turns)
        if turn.calls != []
    )


def stray_calls(episode: Episode) -> int:
    """Count the latest turn's calls that no correct solution would make.

    Reads and failed calls count only once they are repeated.
    """
    index = len(episode.turns) - 1
    wanted, played = episode.task.turns[index].calls, episode.turns[index]
    if episode.reference is None or wanted is None:
        return 0
    if not wanted:
        return len(played.actions)
    results = Counter(action.result for action in episode.reference[index].actions)
    tries = Counter((one.call and one.call.key, one.result) for one in played.actions)
    strays = sum(max(0, n - _TRIES - results[result]) for (_, result), n in tries.items())
    # A composite and its atomic calls give unlike results, and either route is right.
    parts = atomic_keys(wanted, episode.composites)
    for action in played.actions:
        own = atomic_keys([action.call], episode.composites)
        wrote = action.call and action.call.name in played.stray_writes and not action.result.fault
        if results[action.result]:
            results[action.result] -= 1
        elif wrote and not own <= parts:
            strays += 1
        parts -= own
    return strays


def first_wrong_call(episode: Episode) -> int | None:
    """The index, among all calls, of the first wrong one in a failed turn."""
    before = 0
    for index, (turn, played) in enumerate(zip(episode.task.turns, episode.turns, strict=False)):
        unused = Counter(call.key for call in turn.calls or [])
        for number, action in enumerate([] if turn_passed(episode, index) else played.actions):
            key = action.call.key if action.call else ""
            failed = action.result.fault and not turn.foresees(action)
            if failed or (turn.calls is not None and not unused[key]):
                return before + number
            unused[key] -= 1
        before += len(played.actions)
    return None


def contains_all(found: Iterable[str], needed: Iterable[str]) -> bool:
    """Whether `needed` is a sub-multiset of `found`."""
    return Counter(needed) <= Counter(found)


def state_holds(expected: object, actual: object) -> bool:
    """Whether `actual` has what is expected. A dict may have more keys, unless expected empty."""
    if isinstance(expected, dict) and expected and isinstance(actual, dict):
        return all(k in actual and state_holds(value, actual[k]) for k, value in expected.items())
    return expected == actual


def _words_and_state_hold(turn: Turn, played: PlayedTurn) -> bool:
    return (
        played.answer is not None
        and not (played.invented or played.unreported)
        and (not turn.answer or answer_matches(played.answer, turn.answer))
        and all(reply_has(played.answer, phrase) for phrase in turn.reply_has or [])
        and (not turn.expect or state_holds(turn.expect, played.state))
    )


def _reference_met(episode: Episode, index: int) -> bool:
    so_far = [
        action
        for turn, played in zip(episode.task.turns, episode.turns[: index + 1], strict=False)
        for action in played.actions
        if not action.result.fault or turn.foresees(action)
    ]
    if not episode.official and not _unseen_writes_match(episode, index, so_far):
        return False
    expected: State = episode.reference[index].state if episode.reference else {}
    if episode.reference and expected != episode.turns[index].state:
        return _only_reordered(episode, index)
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


def _unseen_writes_match(episode: Episode, index: int, so_far: Iterable[Action]) -> bool:
    """Whether the writes that the state does not show are the reference's, and as many."""

    def keys(calls: Iterable[Call | None]) -> Counter[str]:
        return atomic_keys(calls, episode.composites)

    made = keys(action.call for action in so_far)
    wanted = keys(call for turn in episode.task.turns[: index + 1] for call in turn.calls or [])
    solved = (episode.reference or [])[: index + 1]
    needed = keys(call for played in solved for call in played.unseen_writes)
    strays = keys(episode.turns[index].unseen_writes)
    return needed <= made and all(made[key] <= wanted[key] for key in strays)


def _only_reordered(episode: Episode, index: int) -> bool:
    """Whether the reference's own calls gave its results, and left its lists in another order."""
    if episode.official or episode.reference is None:
        return False
    wanted, made = (
        Counter(
            (a.call.key, a.result) for turn in turns[: index + 1] for a in turn.actions if a.call
        )
        for turns in (episode.reference, episode.turns)
    )
    states = episode.reference[index].state, episode.turns[index].state
    is_astray = any(played.stray_writes for played in episode.turns[: index + 1])
    return wanted <= made and not is_astray and _unordered(states[0]) == _unordered(states[1])


def _unordered(value: object) -> object:
    if isinstance(value, dict):
        return {key: _unordered(item) for key, item in value.items()}
    if isinstance(value, list):
        return sorted(json.dumps(_unordered(item), sort_keys=True) for item in value)
    return value
