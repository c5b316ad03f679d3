"""Refuses tasks that no agent could pass."""

from collections.abc import Sequence
from contextlib import suppress

from sparring.chat.calls import MalformedCall
from sparring.chat.conversation import Conversation
from sparring.chat.template import ChatTemplate
from sparring.config.schema import Config
from sparring.envs.replay import PreparedTask
from sparring.errors import InputError, suggest
from sparring.rewards.checks import state_holds
from sparring.rewards.composites import variable
from sparring.rewards.matching import reply_has
from sparring.rollout.reference import demonstrate, has_solution
from sparring.rollout.settings import RolloutSettings
from sparring.types import Call, Composites, Message, Tool

_MOST_CHARACTERS_PER_TOKEN = 64  # lets a huge prompt be refused without tokenising it
_MOST_TOKENS_AROUND_A_MESSAGE = 32


def require_helpers(ready: PreparedTask, config: Config) -> None:
    """A rubric needs a judge, and a goal a simulated user."""
    for key, table in (("rubric", "judge"), ("goal", "user")):
        if any(getattr(turn, key) for turn in ready.task.turns) and not getattr(config, table):
            raise InputError(
                f"{ready.place}: a '{key}' needs a model. Set '{table}.url' to an "
                f"OpenAI-compatible server, or '{table}.model' to a local one."
            )


def require_composites(composites: Composites, tasks: Sequence[PreparedTask]) -> None:
    """Each composite must be a tool, whose parts use only arguments that it has."""
    tools = {tool.name: tool for ready in tasks for tool in ready.tools}
    for name, parts in composites.items():
        if name not in tools:
            if all(ready.task.tools is not None for ready in tasks):
                continue  # it may be one that no task offers
            raise InputError(f"'env.composites' names no tool in '{name}'. {suggest(name, tools)}")
        known = tools[name].parameters.get("properties", {})
        for part in parts:
            if part.name in composites:
                raise InputError(
                    f"'env.composites.{name}' holds the composite '{part.name}'. List its parts."
                )
            for used in filter(None, map(variable, part.arguments.values())):
                if used not in known:
                    raise InputError(
                        f"'env.composites.{name}' has no argument '{used}'. {suggest(used, known)}"
                    )


def require_callable(tool: Tool, template: ChatTemplate) -> None:
    """The call format must be able to spell the tool's name and those of its parameters."""
    call = Call(name=tool.name, arguments=dict.fromkeys(tool.parameters.get("properties", {}), "x"))
    with suppress(MalformedCall):
        if template.call_format.parse(template.call_format.write([call])) == [call]:
            return
    if template.call_format.name == "plain":
        raise InputError(
            f"'chat.format' is 'plain', which can call only act(action: str), and not "
            f"'{tool.name}'. Set it to 'auto'."
        )
    raise InputError(
        f"the tool '{tool.name}' has a name or a parameter that compact calls cannot spell. "
        "Rename it, or set 'chat.format' to 'hermes-compact'."
    )


def require_solvable(ready: PreparedTask) -> None:
    """Each `expect` must name real state, and the checks must agree with the turn's reference."""
    turns = [] if ready.is_partial else ready.task.turns
    for turn, played in zip(turns, ready.reference or [], strict=False):
        for name in turn.expect or {}:
            if turn.calls is not None and name not in played.state:
                hint = suggest(name, played.state)
                raise InputError(
                    f"{ready.place}: 'expect' names the unknown state '{name}'. {hint}"
                )
        for phrase in turn.reply_has or []:
            if not reply_has(played.answer or "", phrase):
                raise InputError(
                    f"{ready.place}: the task's own reply lacks '{phrase:.60}' of 'reply_has'. "
                    "Correct either."
                )
        if turn.expect and turn.calls is not None and not state_holds(turn.expect, played.state):
            raise InputError(
                f"{ready.place}: 'expect' does not hold after the reference calls. Correct either."
            )


def fits(ready: PreparedTask, template: ChatTemplate, limits: RolloutSettings) -> bool:
    """Whether `require_fit` would accept the task."""
    try:
        require_fit(ready, template, limits)
    except InputError:
        return False
    return True


def require_fit(
    ready: PreparedTask, template: ChatTemplate, limits: RolloutSettings
) -> dict[str, int]:
    """Raise unless the prompt and any reference fit the limits. Returns what they need of each."""
    needs: dict[str, int] = {}

    def require(what: str, size: int, key: str) -> None:
        needs[key] = size
        if size > (limit := getattr(limits, key)):
            raise InputError(
                f"{ready.place}: {what.format(size)}, but the limit is {limit}. "
                f"Shorten the task, or raise 'rollout.{key}' as far as the model allows."
            )

    characters = sum(len(turn.user) for turn in ready.task.turns) + len(ready.task.system or "")
    least = characters // _MOST_CHARACTERS_PER_TOKEN
    require("the prompt takes over {} tokens", least, "max_context_tokens")
    conversation = Conversation(template, ready.tools)
    if ready.task.system is not None:
        conversation.add(Message("system", ready.task.system))
    conversation.add(Message("user", ready.words(0)))
    tokens = len(conversation.context()) + 1
    require("the prompt and a reply take at least {} tokens", tokens, "max_context_tokens")
    if not has_solution(ready):
        return needs
    if template.call_format.name == "plain" and not all(
        turn.is_over for turn in ready.reference or []
    ):
        raise InputError(
            f"{ready.place}: in the plain format only the environment can close a turn. Have it "
            "return Result(..., final=True) for the last action."
        )
    segments = demonstrate(template, ready).segments
    tokens = max(len(segment.context) + len(segment.completion) for segment in segments)
    require("the reference solution takes {} tokens", tokens, "max_context_tokens")
    tokens = max(len(segment.completion) for segment in segments)
    require("a reference reply takes {} tokens", tokens, "max_reply_tokens")
    written = [len(replies) for replies in ready.replies or []]
    replies = 1 + max(written or [len(turn.actions) for turn in ready.reference or []])
    replies -= all(turn.is_over for turn in ready.reference or [])  # no closing reply is needed
    if not ready.task.log:  # whose decisions take a reply each
        require("a reference turn takes {} replies", replies, "max_replies_per_turn")
    return needs


def surely_fits(texts: Sequence[str], tokens: int) -> bool:
    """Whether messages fit without being tokenised: no token is shorter than a byte."""
    return sum(len(text.encode()) + _MOST_TOKENS_AROUND_A_MESSAGE for text in texts) <= tokens
