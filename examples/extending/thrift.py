"""A reward: progress, less a little for each call that a success did not need."""

import sparring

FREE_CALLS = 3
COST = 0.05


class Thrift(sparring.Reward):
    maximum = 1.0  # a group with such an episode needs no continuation

    def __call__(self, episode):
        calls = sum(len(turn.actions) for turn in episode.turns)
        # Only a success pays, or giving up early would beat trying.
        extra = max(0, calls - FREE_CALLS) if episode.success else 0
        return {"progress": episode.progress, "calls": -COST * extra}
