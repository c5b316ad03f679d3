"""Gives a group of failures a success to learn from."""

from sparring.types import Episode, Group


def with_better(group: Group, newcomer: Episode) -> Group:
    """The group with a scored episode in its worst rollout's place, if it beats the best one."""
    scored = [(reward, index) for index, reward in enumerate(group.rewards) if reward is not None]
    if newcomer.reward is None or not scored or newcomer.reward <= max(scored)[0]:
        return group
    _, worst = min(scored)
    return Group([*group.episodes[:worst], newcomer, *group.episodes[worst + 1 :]])
