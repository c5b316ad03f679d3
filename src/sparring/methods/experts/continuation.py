"""Where to cut a rollout, so that a new ending keeps what it had gained."""

import random
from collections.abc import Iterator

from sparring.rewards.checks import turn_passed
from sparring.rewards.composites import atomic_keys
from sparring.rewards.evidence import coverage
from sparring.segments import Segment
from sparring.types import Action, Episode, Group


def best_prefix(group: Group) -> list[Segment]:
    """The best rollout's replies, up to the one whose results last raised its gain."""
    scored = [episode for episode in group.episodes if episode.reward is not None]
    best = max(scored, key=lambda episode: (episode.reward, max([0.0, *gains(episode)])))
    if best.broke_a_rule:  # rules do not say in which reply
        return []
    so_far = [0.0, *gains(best)]
    return best.segments[: so_far.index(max(so_far))]


def blind_prefix(group: Group, seed: int) -> list[Segment]:
    """Any rollout's replies, up to any but its last."""
    rng = random.Random(seed)
    segments = rng.choice(group.episodes).segments
    return segments[: rng.randrange(len(segments) or 1)]


def gains(episode: Episode) -> list[float]:
    """The gain after each reply: evidence found, or else turns passed and calls matched.

    The last reply is left out, since nothing could follow it.
    """
    task, found = episode.task, []
    for turn, actions, is_closed in _after_each_reply(episode):
        if task.evidence:
            earlier = [action for played in episode.turns[:turn] for action in played.actions]
            found.append(coverage(task.evidence, earlier + actions) or 0.0)
        elif not all(turn_passed(episode, index) for index in range(turn + is_closed)):
            break  # no ending can mend a turn that has failed
        else:
            wanted = atomic_keys(task.turns[turn].calls or [], episode.composites)
            made = atomic_keys((action.call for action in actions), episode.composites)
            found.append(turn + (is_closed or (wanted & made).total() / (wanted.total() + 1)))
    return found[: max(0, len(episode.segments) - 1)]


def _after_each_reply(episode: Episode) -> Iterator[tuple[int, list[Action], bool]]:
    """The turn, its actions so far, and whether the reply closed it."""
    ends = [played.first_message for played in episode.turns[1:]] + [len(episode.messages)]
    for turn, (played, end) in enumerate(zip(episode.turns, ends, strict=False)):
        roles = [message.role for message in episode.messages[played.first_message : end]]
        replies = [place for place, role in enumerate(roles) if role == "assistant"]
        for following in [*replies, len(roles)][1:]:
            is_closed = following == len(roles) and played.answer is not None
            yield turn, played.actions[: roles[:following].count("tool")], is_closed
