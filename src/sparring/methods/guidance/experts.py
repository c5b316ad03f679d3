"""Gives a group of failures a success to learn from."""

from sparring.types import Episode, Group


def with_expert(group: Group, expert: Episode) -> Group:
    """The group with the scored expert in its worst rollout's place, if it beats the best one."""
    scored = [(reward, index) for index, reward in enumerate(group.rewards) if reward is not None]
    if expert.reward is None or not scored or expert.reward <= max(scored)[0]:
        return group
    _, worst = min(scored)
    return Group([*group.episodes[:worst], expert, *group.episodes[worst + 1 :]])
