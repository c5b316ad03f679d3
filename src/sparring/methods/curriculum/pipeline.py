"""The five stages that turn a seed into a verified variant."""

import random
from collections.abc import Callable, Set
from dataclasses import dataclass, replace

from sparring.envs.declared import argument_fault
from sparring.envs.replay import PreparedTask
from sparring.methods.curriculum.author import Author, Brief
from sparring.methods.curriculum.duplicates import fingerprints
from sparring.methods.curriculum.executor import Executor
from sparring.methods.curriculum.gaps import withhold_tool, withhold_value
from sparring.methods.curriculum.padding import padded
from sparring.methods.curriculum.profile import profile_of
from sparring.methods.curriculum.traces import (
    From,
    Rejected,
    Trace,
    calls_of,
    is_foreseen,
    with_calls,
)
from sparring.methods.curriculum.values import is_value, leaves, spell
from sparring.rewards.grounding import Sources
from sparring.types import Call, Task

STAGES = ("plan", "execute", "rewrite", "critique", "augment")
_MOST_PATCHES = 2


@dataclass
class Pipeline:
    """One attempt at a variant. `stage` is the stage reached, even after Rejected is raised."""

    seed: Task
    brief: Brief
    author: Author
    executor: Executor
    known: Set[str]  # the fingerprints of tasks that exist
    acceptable: Callable[[PreparedTask], bool]
    rng: random.Random
    stage: str = STAGES[0]

    async def run(self, *, rewrite: bool) -> Task:
        draft = await self.author.plan()
        self.stage = "execute"
        trace = await self._execute(draft)
        self.stage = "rewrite"
        task = await self.author.word(trace, rewrite=rewrite)
        self.stage = "critique"
        trace = await self._critique(task, trace)
        self.stage = "augment"
        task = await self._augment(trace)
        self._require_new(task)
        if not self.acceptable(await self.executor.prepare(task)):
            raise Rejected("unplayable")
        return task

    async def _execute(self, draft: Task) -> Trace:
        """Fill in and run the calls one by one. Patches add up, and each restarts the run."""
        calls, patches, index = calls_of(draft), 0, 0
        results = await self.executor.run(draft, calls)
        while index < len(calls):
            call = await self.author.fill(draft, results[:index])
            if call != calls[index]:
                calls[index] = call
                draft = with_calls(draft, calls)
                results = await self.executor.run(draft, calls)
            while len(results) <= index or (
                results[index].failed and not is_foreseen(draft, call, results[index])
            ):
                state = None
                if len(results) > index and (patches := patches + 1) <= _MOST_PATCHES:
                    state = await self.author.patch(draft, call, results[index])
                if state is None:
                    self.brief.blocked_tools.add(call.name)
                    values = (leaf for _, leaf in leaves(call.arguments) if is_value(leaf))
                    self.brief.blocked_values.update(map(spell, values))
                    raise Rejected("failing_call")
                draft = draft.model_copy(update={"state": state})
                results = await self.executor.run(draft, calls)
            index += 1
        return Trace(draft, self.brief.seed.tools, [result.text for result in results])

    async def _critique(self, task: Task, executed: Trace) -> Trace:
        trace = await self.executor.trace(task)
        if trace.results != executed.results:
            raise Rejected("not_repeatable")
        seed = self.brief.seed
        if any(turn.may_fail for turn in task.turns) and trace.failures != seed.failures:
            raise Rejected("other_outcome")
        # A benchmark's own references sometimes break its schemas.
        excused = {call.name for call in _invalid_calls(seed)}
        if any(call.name not in excused for call in _invalid_calls(trace)):
            raise Rejected("invalid_arguments")
        if fault := await self._wording_fault(trace):
            if not (repaired := await self.author.repair(trace, str(fault))):
                raise fault
            trace = replace(trace, task=repaired)
            if fault := await self._wording_fault(trace):
                raise fault
        return trace

    async def _wording_fault(self, trace: Trace) -> Rejected | None:
        """The first fault that other words might mend. The judge is asked last: it costs most."""
        for source in trace.all_sources:
            if source.kind == From.IMPLIED and not self.author.vouches_for(source.value):
                return Rejected("unobtainable", f"The user never says {source.value!r}.")
        if not (await profile_of(trace, self.executor)).matches(self.brief.profile):
            return Rejected("other_profile", "The user gives away what a call should look up.")
        if (stale := _untraced_values(trace)) and not _untraced_values(self.brief.seed):
            return Rejected("stale_reply", f"A reply tells of {stale[0]}, which nothing gives.")
        self._require_new(trace.task)
        complaint = await self.author.judge(trace)
        return Rejected("incoherent", complaint) if complaint else None

    async def _augment(self, trace: Trace) -> Task:
        """Apply the seed's kind of difficulty (missing tool or value, long context) if lost."""
        task, seed = trace.task, self.seed
        lacks_a_tool = seed.kind == "miss_func" or any(turn.new_tools for turn in seed.turns)
        if lacks_a_tool and not any(turn.new_tools for turn in task.turns):
            return withhold_tool(trace, seed, self.rng)
        if seed.kind == "miss_param" and not task.has_gap:
            return await withhold_value(trace, self.author, self.rng)
        if seed.kind == "long_context":
            return (await padded(trace, self.executor, self.rng)).task
        return task

    def _require_new(self, task: Task) -> None:
        if not self.known.isdisjoint(fingerprints(task)):
            raise Rejected("duplicate")


def _untraced_values(trace: Trace) -> list[str]:
    """Values in the replies that neither the user nor a call gives. Experts would teach them."""
    task = trace.task
    said = [task.system or "", *(turn.user for turn in task.turns)]
    sources = Sources([*said, *trace.results, *(call.key for call in trace.calls)])
    return [value for turn in task.turns for value in sources.lacking_in_reply(turn.reply or "")]


def _invalid_calls(trace: Trace) -> list[Call]:
    return [call for call in trace.calls if argument_fault(trace.tool(call.name), call)]
