"""A solution for each game, with its views. They take seconds to find, so they are cached."""

import json
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from sparring.envs.cache import cache_path, write_cached
from sparring.envs.games.alfworld.engines import Engines, digest_of
from sparring.envs.games.text import View
from sparring.seeds import derive_seed, shuffled

_VERSION = 1


async def walkthrough(engines: Engines, game: str, detours: int) -> list[str]:
    """The detours and the planner's actions. The views along them are cached in `engines`."""
    versions = f"{_VERSION} {version('alfworld')} {version('textworld')} {detours}"
    path = cache_path("alfworld", f"{digest_of(game)}-{digest_of(versions)}.json")
    with suppress(OSError, ValueError, TypeError):  # absent or damaged
        actions, stored = json.loads(path.read_bytes())
        for count, view in enumerate([View(**one) for one in stored]):
            engines.learn(game, actions[:count], view)
        return list(actions)
    plan = await engines.plan(game)
    actions = [*await _detours(engines, game, plan, detours), *plan]
    views = [vars(await engines.view(game, actions[:n])) for n in range(len(actions) + 1)]
    write_cached(path, json.dumps([actions, views]))
    return actions


async def _detours(engines: Engines, game: str, plan: Sequence[str], most: int) -> list[str]:
    """Visits to places where the object is not to be seen.

    The planner knows where everything is. An agent that imitated only that would never learn to
    look further.
    """
    if not (taken := [action.split()[1] for action in plan if action.startswith("take ")]):
        return []
    seed, view = derive_seed(digest_of(game)), await engines.view(game, [])
    places = shuffled([a for a in view.actions if a.startswith("go to ") and a not in plan], seed)
    visits: list[str] = []
    for place in places[: seed % (most + 1)]:
        seen = await engines.view(game, [*visits, place]) if place in view.actions else None
        # Some places share a spot, from which the plan's first move is then impossible.
        if seen and plan[0] in seen.actions and taken[0] not in seen.text:
            visits, view = [*visits, place], seen
    return visits
