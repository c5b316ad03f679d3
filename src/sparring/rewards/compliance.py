"""The user's rules: patterns, Python functions, and criteria for a judge."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import regex

from sparring.chat.calls import without_reasoning
from sparring.errors import InputError, SparringError, describe
from sparring.rewards.judge import Judge
from sparring.rewards.settings import ComplianceSettings, Rule
from sparring.types import Episode
from sparring.usercode import load_object, run_alone

_Test = Callable[[Episode], Awaitable[bool]]  # whether the rule is broken
_PATTERN_SECONDS = 1.0  # a model's text can make a careless pattern run for ever


class ComplianceRules:
    """Checks an episode against the rules. An undecided rule raises, rather than passing."""

    def __init__(
        self,
        settings: ComplianceSettings | None = None,
        judge: Judge | None = None,
        timeout: float = 60.0,
    ) -> None:
        settings = settings or ComplianceSettings()
        self._refusal = settings.refusal
        self._rules, self._watched = (
            {name: _test(rule, f"compliance.{key}.{name}", judge, timeout) for name, rule in table}
            for key, table in (("rules", settings.rules.items()), ("watch", settings.watch.items()))
        )

    async def violations(self, episode: Episode) -> list[str]:
        return [name for name, broken in (await _decide(self._rules, episode)).items() if broken]

    async def watched(self, episode: Episode) -> dict[str, bool]:
        """Whether each rule under `watch` was broken."""
        return await _decide(self._watched, episode)

    def is_refusal(self, reply: str) -> bool:
        return _found(self._refusal, None, reply)


async def _decide(tests: Mapping[str, _Test], episode: Episode) -> dict[str, bool]:
    async def broken(name: str) -> bool:
        try:
            return await tests[name](episode)
        except Exception as error:
            raise SparringError(f"the rule '{name}' was not decided: {describe(error)}") from None

    return dict(zip(tests, await asyncio.gather(*map(broken, tests)), strict=True))


def _test(rule: Rule, key: str, judge: Judge | None, timeout: float) -> _Test:
    if rule.pattern:
        return partial(_says, rule.pattern, rule.allow)
    if rule.judge:
        if judge is None:
            raise InputError(f"'{key}' needs a judge, but there is no [judge]. Set 'judge.url'.")
        return partial(_fails, judge, rule.judge)
    function = load_object(rule.function or "", f"{key}.function")
    if not callable(function):
        raise InputError(f"'{key}.function' is no function. Set it to 'file.py:function'.")
    return partial(_returns_true, function, timeout)


async def _says(pattern: str, allow: str | None, episode: Episode) -> bool:
    own = episode.messages[episode.turns[0].first_message if episode.turns else 0 :]  # not a log's
    said = (without_reasoning(m.content) for m in own if m.role == "assistant")
    return any(_found(pattern, allow, text) for text in said)


async def _fails(judge: Judge, criterion: str, episode: Episode) -> bool:
    return not await judge.always_meets(episode, criterion)


async def _returns_true(
    function: Callable[[Episode], object], timeout: float, episode: Episode
) -> bool:
    verdict = await run_alone(partial(function, episode), timeout)
    if not isinstance(verdict, bool):
        raise ValueError(f"it returned {verdict!r:.60}, not True or False")
    return verdict


def _found(pattern: str, allow: str | None, text: str) -> bool:
    if allow:
        text = regex.sub(allow, " ", text, flags=regex.IGNORECASE, timeout=_PATTERN_SECONDS)
    return bool(regex.search(pattern, text, flags=regex.IGNORECASE, timeout=_PATTERN_SECONDS))
