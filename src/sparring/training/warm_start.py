"""What the supervised stage trains on: references, verified trajectories and a teacher's."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from sparring.config.stages import SftSettings, TeacherSettings
from sparring.data.logs import Logged, read_conversation
from sparring.data.records import read_records
from sparring.engine.trunk import common_context
from sparring.envs.agent import tasks_behind
from sparring.envs.replay import PreparedTask
from sparring.envs.trajectories import replay_trajectory
from sparring.errors import InputError, SparringError
from sparring.growth.grower import Grower
from sparring.prepare.helpers import open_helper, require_helper
from sparring.prepare.order import take, varied_examples
from sparring.prepare.preflight import require_fit, surely_fits
from sparring.prepare.setup import Setup, input_files, trajectories_in
from sparring.prepare.splits import question_of
from sparring.progress import Observer
from sparring.rollout.logs import with_log
from sparring.rollout.reference import has_solution, written_out
from sparring.runs.files import write_json, write_whole
from sparring.runs.folder import RunFolder
from sparring.seeds import derive_seed
from sparring.segments import LossTerm
from sparring.training.advisor import Advisor
from sparring.training.imitation import imitation_terms
from sparring.training.method import Method
from sparring.training.schedule import tool_order_at, validated_steps
from sparring.training.teacher import teach, with_tools_of, write_logs
from sparring.types import Episode, LogEntry, ReplyShape

_Read = Callable[[dict[str, Any], str], Logged]
_AT_ONCE = 32
_NOTHING = "[sft] has nothing to learn from."


class WarmStart:
    """The examples of SFT. Trajectories are verified at once; `rejected` lists the failures."""

    def __init__(self, setup: Setup, settings: SftSettings, methods: Sequence[Method]) -> None:
        self.settings, self._setup, self._methods = settings, setup, methods
        self.trajectories: list[PreparedTask] = []
        self.rejected: list[str] = []
        self._references = references_for(setup, settings)
        paths = input_files(setup.config).get("trajectories", [])
        is_usable = setup.provider.in_place or setup.splits["tasks"][0].reference is not None
        if (paths or settings.teacher) and not is_usable:
            raise InputError(
                "trajectories cannot be verified, because the environment cannot be replayed."
            )
        for path in paths:
            if not (records := trajectories_in(setup, path)):
                raise InputError(f"{path} has no trajectories. Write one on each line.")
            if self._admit({f"{path}, {at}": record for at, record in records}) == 0:
                raise InputError(f"no trajectory in {path} is usable. {self.rejected[-1]}")
        if settings.teacher:
            require_helper(settings.teacher, setup.loop)
        if not (self._references or self.trajectories or settings.teacher):
            raise InputError(f"{_NOTHING} Raise 'sft.examples', or set 'sft.trajectories'.")

    @property
    def validated_steps(self) -> list[int]:
        """The steps after which it is validated, none before every example has been seen."""
        return validated_steps(self.settings, len(self._references) + len(self.trajectories))

    def complete(self, observer: Observer, run: RunFolder | None = None) -> None:
        """Add the teacher's trajectories. A run keeps them, and the list of what was rejected."""
        if teacher := self.settings.teacher:
            path = run and run.task_file("taught")
            if path and path.exists():
                records = [record for _, record in read_records(path)]
            else:
                observer.begin("Asking the teacher")
                records = self._ask(teacher, observer)
                if path and records:
                    write_whole(path, "".join(json.dumps(r) + "\n" for r in records).encode())
            tasks = {ready.task.id: ready for ready in self._setup.splits["tasks"]}
            played = {f"the teacher, task '{r['id']}'": r for r in records if "log" not in r}
            self._admit(played, partial(_as_taught, tasks))
            for record in (record for record in records if "log" in record):
                log = list(map(LogEntry.model_validate, record["log"]))
                self.trajectories.append(with_log(tasks[record["seed"]], log))
        if not (self._references or self.trajectories):
            raise SparringError(f"{_NOTHING} {self.rejected[0]}")
        if run and self.rejected and not run.rejected_file.exists():
            write_json(run.rejected_file, {"rejected": self.rejected})
        if self.trajectories or self.rejected:
            listed = f" {run.rejected_file} lists them." if run and self.rejected else ""
            kept, rejected = len(self.trajectories), len(self.rejected)
            observer.note(f"Trajectories: {kept} verified, {rejected} rejected.{listed}")

    def terms(self, step: int, advisor: Advisor) -> list[LossTerm]:
        """The supervised loss of the next examples, and whatever the methods add."""
        setup, examples = self._setup, self._references + self.trajectories
        config, size = setup.config, min(self.settings.batch_size, len(examples))
        batch = take(examples, (step - 1) * size, size, derive_seed(config.seed, "sft"))
        if self.settings.grow:
            batch = self._grower.grow(batch, derive_seed(config.seed, "growth", step))
        order, prose = tool_order_at(config, "sft", step), self.settings.prose_weight
        terms = imitation_terms(setup, advisor.advise(batch), order, prose)
        terms += [term for method in self._methods for term in method.sft_losses(step)]
        if not self.settings.constant_prefix:
            return terms
        is_relaid = self.settings.grow  # a step may then write the tools in its own way
        listing = setup.tokens_to_list(batch[0].tools) if is_relaid else setup.listing_tokens
        constant = min(len(common_context(terms)), listing)
        return [replace(term, constant=constant) for term in terms]

    @cached_property
    def _grower(self) -> Grower:
        return Grower(self._references + self.trajectories, self._setup.config.chat.system)

    @cached_property
    def _scored(self) -> dict[str, str]:
        """The place of each question that is validated or held out, and not trained on."""
        splits = dict(self._setup.splits)
        trained = {question_of(ready.task) for ready in splits.pop("tasks")}
        places = {question_of(ready.task): ready.place for one in splits.values() for ready in one}
        return {question: place for question, place in places.items() if question not in trained}

    def _ask(self, teacher: TeacherSettings, observer: Observer) -> list[dict[str, Any]]:
        runner = open_helper(self._setup, teacher, observer.note)
        played, unsolved = teach(self._setup, runner, teacher)
        written, unusable = write_logs(self._setup, runner, teacher, self._references)
        self.rejected += unsolved + unusable
        return played + written

    def _admit(self, records: Mapping[str, dict[str, Any]], read: _Read = read_conversation) -> int:
        """Verify records, and return how many passed."""
        places = asyncio.Semaphore(min(_AT_ONCE, self._setup.episode_runner.limits.concurrency))

        async def verify(place: str) -> PreparedTask | str:
            async with places:
                try:
                    return await self._verified(read(records[place], place), place)
                except InputError as error:
                    return str(error)

        async def verify_all() -> list[PreparedTask | str]:
            return await asyncio.gather(*map(verify, records))

        outcomes = self._setup.loop.submit(verify_all()).result()
        self.rejected += [outcome for outcome in outcomes if isinstance(outcome, str)]
        self.trajectories += (passed := [one for one in outcomes if isinstance(one, PreparedTask)])
        return len(passed)

    async def _verified(self, logged: Logged, place: str) -> PreparedTask:
        setup, episode_runner = self._setup, self._setup.episode_runner
        if setup.provider.in_place:
            return await self._as_logged(logged, place)
        if not self.settings.thoughts:
            bare = [[ReplyShape("", reply.calls) for reply in turn] for turn in logged.replies]
            logged = replace(logged, replies=bare)
        ready = await replay_trajectory(
            episode_runner.env_factory, logged, place, episode_runner.timeout
        )
        if scored := self._scored.get(question_of(ready.task)):
            raise _leak(place, scored)
        episode = written_out(setup.template.call_format, ready)
        if not self._plainly_fits(ready, episode):
            require_fit(ready, setup.template, episode_runner.limits)
        if setup.grader.rules and (broken := await setup.grader.rules.violations(episode)):
            raise InputError(f"{place}: it breaks the rule '{broken[0]}'.")
        return ready

    async def _as_logged(self, logged: Logged, place: str) -> PreparedTask:
        """Only the user's own agent has the tools, so the log's results are taken on trust."""
        setup, task = self._setup, logged.task_with_log
        split_of = {r.place: name for name, tasks in setup.splits.items() for r in tasks}
        behind = tasks_behind(task, (ready for tasks in setup.splits.values() for ready in tasks))
        if behind and all(split_of[ready.place] != "tasks" for ready in behind):
            raise _leak(place, behind[0].place)
        if task.system is None:  # as for a prompt with its calls
            task = task.model_copy(update={"system": setup.splits["tasks"][0].task.system})
        ready = await setup.episode_runner.prepare(task, place)
        require_fit(ready, setup.template, setup.episode_runner.limits)
        return ready

    def _plainly_fits(self, ready: PreparedTask, episode: Episode) -> bool:
        """Spares most trajectories the slow, exact check."""
        setup, limits = self._setup, self._setup.episode_runner.limits
        room = limits.max_context_tokens - setup.listing_tokens
        said = [message.content for message in episode.messages if message.role == "assistant"]
        return (
            surely_fits([message.content for message in episode.messages], room)
            and all(len(setup.template.encode(text)) < limits.max_reply_tokens for text in said)
            and all(len(turn) < limits.max_replies_per_turn for turn in ready.replies or [])
        )


def references_for(setup: Setup, settings: SftSettings) -> list[PreparedTask]:
    """The training tasks that are imitated."""
    solved = list(filter(has_solution, setup.splits["tasks"]))
    if settings.examples is None:
        return solved
    return varied_examples(solved, settings.examples, setup.config.seed)


def _leak(place: str, scored: str) -> InputError:
    return InputError(f"{place}: it solves the task at {scored}, which is scored.")


def _as_taught(tasks: Mapping[str, PreparedTask], record: dict[str, Any], place: str) -> Logged:
    logged, ready = read_conversation(record, place), tasks.get(record["id"])
    return replace(logged, task=with_tools_of(ready.task, logged.task)) if ready else logged
