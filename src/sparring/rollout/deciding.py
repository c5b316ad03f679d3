"""Plays one decision of a logged conversation. No tool runs: the log holds the results."""

from collections.abc import Sequence
from dataclasses import replace

from sparring.envs.decisions import open_actions
from sparring.envs.replay import PreparedTask, logged_turn
from sparring.rollout.agents import Agent
from sparring.rollout.watching import as_reference_spells
from sparring.types import Action, Call, Fault, LogEntry, Message, PlayedTurn, Result

_UNLOGGED = Result.error(Fault.TOOL_ERROR, "nothing is known for this call.")


def recall(agent: Agent, history: Sequence[LogEntry]) -> None:
    """Give the agent a logged history as its own."""
    for entry in history:
        if entry.role == "assistant":
            agent.add_logged(entry.content, entry.calls)
        else:
            agent.add(Message(entry.role, entry.content))


def action_before(log: Sequence[LogEntry], place: int) -> Action | None:
    """The logged call whose result a decision follows, if it follows one."""
    caller = max(earlier for earlier in range(place) if log[earlier].role != "tool")
    return next(reversed(logged_turn(log, caller).actions), None)


class Decision:
    """One logged decision, open until the agent speaks, makes the logged calls or errs.

    On the way it may make the turn's later calls, or read with a tool that the turn does not use.
    """

    def __init__(
        self, log: Sequence[LogEntry], place: int, ready: PreparedTask, played: PlayedTurn
    ) -> None:
        self._tools, self._writes, self._played = ready.tools, ready.writes, played
        self._due = list(log[place].calls)
        self._open = open_actions(log, place) if self._due else []
        used = {action.call.name for action in self._open if action.call}
        self._harmless = {tool.name for tool in ready.tools if self._due} - used - ready.writes
        self._strayed = False

    async def act(self, calls: Sequence[Call]) -> list[Action]:
        """Answer one reply's calls from the log. The last that is due closes the decision."""
        *actions, last = map(self._answer, calls)
        is_over = not (self._due or self._strayed)
        return [*actions, replace(last, result=replace(last.result, final=is_over))]

    def is_lost(self) -> bool:
        """Whether the agent has made a wrong call, or one that cannot be read."""
        return self._strayed or not all(action.call for action in self._played.actions)

    def _answer(self, call: Call) -> Action:
        call = as_reference_spells(call, [one.call for one in self._open if one.call], self._tools)
        if logged := next((action for action in self._open if action.call == call), None):
            self._open.remove(logged)
            if call in self._due:
                self._due.remove(call)
            return Action(call, Result(logged.result.text))
        self._strayed |= call.name not in self._harmless
        if all(tool.name != call.name for tool in self._tools):
            return Action(call, Result.error(Fault.UNKNOWN_TOOL, f"no tool is named {call.name}."))
        self._played.stray_writes += [call.name] if call.name in self._writes else []
        return Action(call, _UNLOGGED)
