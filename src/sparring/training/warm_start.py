"""What the supervised stage trains on: references, verified trajectories and a teacher's."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sparring.chat.template import ChatTemplate
from sparring.engine.terms import Term
from sparring.engine.trunk import common_context
from sparring.envs.logs import Logged, read_conversation
from sparring.envs.records import read_records
from sparring.envs.replay import ReadyTask, Reply
from sparring.envs.trajectories import replay_trajectory
from sparring.errors import InputError, SparringError
from sparring.methods.skills.files import BUILT_IN_LESSONS, read_lessons
from sparring.methods.skills.prompts import taught
from sparring.objectives.sft import balanced_sft_terms, sft_terms
from sparring.rollout.reference import demonstrate, has_solution, written_out
from sparring.runs.files import write_json, write_whole
from sparring.runs.folder import RunFolder
from sparring.seeds import derive_seed, shuffled
from sparring.training.adviser import query_of
from sparring.training.config import Config
from sparring.training.inputs import stage_files
from sparring.training.observer import Observer
from sparring.training.order import take, varied_examples
from sparring.training.preflight import require_fit, surely_fits
from sparring.training.schedule import tool_order_at, validated_steps
from sparring.training.settings import SftSettings
from sparring.training.setup import Setup
from sparring.training.teacher import teach, with_tools_of
from sparring.training.world import connect
from sparring.types import Episode, Task

Advise = Callable[[Sequence[ReadyTask]], Sequence[ReadyTask]]
_Read = Callable[[dict[str, Any], str], Logged]
_AT_ONCE = 32
# Prose keeps a high loss, and at full weight its gradient drowns that of the calls.
_FORM_ONLY = 0.1
_NOTHING = "[sft] has nothing to learn from."


class WarmStart:
    """Making one replays the trajectories. `rejected` says why each of the others was left out."""

    def __init__(self, setup: Setup, settings: SftSettings) -> None:
        self.settings, self._setup = settings, setup
        self.trajectories: list[ReadyTask] = []
        self.rejected: list[str] = []
        self._references = references_for(setup, settings)
        paths = stage_files(setup.config).get("trajectories", [])
        if (paths or settings.teacher) and setup.splits["tasks"][0].reference is None:
            raise InputError(
                "trajectories cannot be verified, because the environment cannot be replayed."
            )
        for path in paths:
            if not (records := read_records(path)):
                raise InputError(f"{path} has no trajectories. Write one on each line.")
            if self._admit({f"{path}, {at}": record for at, record in records}) == 0:
                raise InputError(f"no trajectory in {path} is usable. {self.rejected[-1]}")
        lessons = stage_files(setup.config).get("lessons")
        self._lessons = read_lessons(lessons[0]) if lessons else []
        # By content, since a run reads its own copy.
        built_in = self._lessons and self._lessons == read_lessons(BUILT_IN_LESSONS)
        self._lesson_weight = settings.lesson_weight or (_FORM_ONLY if built_in else 1.0)
        self._teacher = settings.teacher and connect(settings.teacher, setup.loop)
        if not (self._references or self.trajectories or self._teacher):
            raise InputError(f"{_NOTHING} Raise 'sft.examples', or set 'sft.trajectories'.")

    @property
    def validated_steps(self) -> list[int]:
        """The steps after which it is validated, none before every example has been seen."""
        return validated_steps(self.settings, len(self._references) + len(self.trajectories))

    def complete(self, observer: Observer, run: RunFolder | None = None) -> None:
        """Add the teacher's trajectories. A run keeps them, and the list of what was rejected."""
        if self._teacher and self.settings.teacher:
            path = run and run.task_file("taught")
            if path and path.exists():
                records = [record for _, record in read_records(path)]
            else:
                observer.begin("Asking the teacher")
                records, failures = teach(self._setup, self._teacher, self.settings.teacher)
                self.rejected += failures
                if path and records:
                    write_whole(path, "".join(json.dumps(r) + "\n" for r in records).encode())
            placed = {f"the teacher, task '{record['id']}'": record for record in records}
            tasks = {ready.task.id: ready.task for ready in self._setup.splits["tasks"]}
            self._admit(placed, partial(_as_taught, tasks))
        if not (self._references or self.trajectories):
            raise SparringError(f"{_NOTHING} {self.rejected[0]}")
        if run and self.rejected and not run.rejected_file.exists():
            write_json(run.rejected_file, {"rejected": self.rejected})
        if self.trajectories or self.rejected:
            listed = f" {run.rejected_file} lists them." if run and self.rejected else ""
            kept, rejected = len(self.trajectories), len(self.rejected)
            observer.note(f"Trajectories: {kept} verified, {rejected} rejected.{listed}")

    def terms(self, step: int, advise: Advise = list) -> list[Term]:
        """The supervised loss of the next examples and lessons."""
        setup, examples = self._setup, self._references + self.trajectories
        size = self.settings.batch_size
        terms = imitation_terms(setup.template, examples, size, setup.config, step, advise)
        terms += self._lesson_terms(step)
        if not self.settings.constant_prefix:
            return terms
        constant = min(len(common_context(terms)), setup.listing_tokens)
        return [replace(term, constant=constant) for term in terms]

    def _lesson_terms(self, step: int) -> list[Term]:
        config, lessons = self._setup.config, self._lessons
        size = min(self.settings.lessons_per_step, len(lessons))
        order = shuffled(lessons, derive_seed(config.seed, "lessons"))
        usual = query_of(self._setup.splits["tasks"][0], tool_order_at(config, "sft", step))
        segments = []
        for n in range((step - 1) * size, step * size):
            # A writer that never met tips in its prompt would copy them.
            lesson, *others = (order[(n + 7 * k) % len(order)] for k in range(1 + n % 3))
            tips = [other.tip for other in others if other is not lesson]
            segments += taught(self._setup.template, lesson, usual, tips)
        return sft_terms(segments, self._lesson_weight)

    def _admit(self, records: Mapping[str, dict[str, Any]], read: _Read = read_conversation) -> int:
        """Verify records, and return how many passed."""
        places = asyncio.Semaphore(min(_AT_ONCE, self._setup.referee.limits.concurrency))

        async def verify(place: str) -> ReadyTask | str:
            async with places:
                try:
                    return await self._verified(read(records[place], place), place)
                except InputError as error:
                    return str(error)

        async def verify_all() -> list[ReadyTask | str]:
            return await asyncio.gather(*map(verify, records))

        outcomes = self._setup.loop.submit(verify_all()).result()
        self.rejected += [outcome for outcome in outcomes if isinstance(outcome, str)]
        self.trajectories += (passed := [one for one in outcomes if isinstance(one, ReadyTask)])
        return len(passed)

    async def _verified(self, logged: Logged, place: str) -> ReadyTask:
        setup, referee = self._setup, self._setup.referee
        if not self.settings.thoughts:
            bare = [[Reply("", reply.calls) for reply in turn] for turn in logged.replies]
            logged = replace(logged, replies=bare)
        ready = await replay_trajectory(referee.env_factory, logged, place, referee.timeout)
        episode = written_out(setup.template.call_format, ready)
        if not self._plainly_fits(ready, episode):
            require_fit(ready, setup.template, referee.limits)
        if setup.grader.rules and (broken := await setup.grader.rules.violations(episode)):
            raise InputError(f"{place}: it breaks the rule '{broken[0]}'.")
        return ready

    def _plainly_fits(self, ready: ReadyTask, episode: Episode) -> bool:
        """Spares most trajectories the slow, exact check."""
        setup, limits = self._setup, self._setup.referee.limits
        room = limits.max_context_tokens - setup.listing_tokens
        said = [message.content for message in episode.messages if message.role == "assistant"]
        return (
            surely_fits([message.content for message in episode.messages], room)
            and all(len(setup.template.encode(text)) < limits.max_reply_tokens for text in said)
            and all(len(turn) < limits.max_replies_per_turn for turn in ready.replies or [])
        )


def references_for(setup: Setup, settings: SftSettings) -> list[ReadyTask]:
    """The training tasks that are imitated."""
    solved = list(filter(has_solution, setup.splits["tasks"]))
    if settings.examples is None:
        return solved
    return varied_examples(solved, settings.examples, setup.config.seed)


def _as_taught(tasks: Mapping[str, Task], record: dict[str, Any], place: str) -> Logged:
    logged, task = read_conversation(record, place), tasks.get(record["id"])
    return replace(logged, task=with_tools_of(task, logged.task)) if task else logged


def imitation_terms(
    template: ChatTemplate,
    examples: Sequence[ReadyTask],
    size: int,
    config: Config,
    step: int,
    advise: Advise = list,
) -> list[Term]:
    """The supervised loss of a step's `size` examples."""
    size = min(size, len(examples))
    batch = take(examples, (step - 1) * size, size, derive_seed(config.seed, "sft"))
    order = tool_order_at(config, "sft", step)
    episodes = [demonstrate(template, ready, order) for ready in advise(batch)]
    segments = [segment for episode in episodes for segment in episode.segments]
    if not config.sft or config.sft.prose_weight == 1:
        return sft_terms(segments)
    calls = (template.call_format.start.search(template.decode(s.completion)) for s in segments)
    return balanced_sft_terms(segments, [1 if c else config.sft.prose_weight for c in calls])
