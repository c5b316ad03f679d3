"""The shared vocabulary: what a task asks for, and what an episode records."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from sparring.jsontext import json_or_text
from sparring.segments import Segment
from sparring.validation import StrictModel

State = dict[str, Any]
Schema = dict[str, Any]  # a JSON Schema
Metrics = dict[str, Any]  # of one step
Role = Literal["system", "user", "assistant", "tool"]


class Tool(StrictModel):
    """Something the agent can call. `parameters` is the JSON Schema of its arguments."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}


class Call(StrictModel):
    """A tool's name with arguments for it."""

    name: str
    arguments: dict[str, Any] = {}

    @property
    def key(self) -> str:
        """Text that is the same for calls that differ only in the order of their arguments."""
        return json.dumps([self.name, self.arguments], sort_keys=True, ensure_ascii=False)


# Each composite tool's atomic calls. A value "$name" stands for its own argument of that name.
Composites = dict[str, list[Call]]


class Turn(StrictModel):
    """What the user says, and the checks that the agent's response must pass.

    With a `goal`, a simulated user talks on until it is met, and the checks apply after that.
    `new_tools` are withheld until this turn. Reference calls to the tools in `may_fail` may
    return an error, which the agent is then meant to meet too.
    """

    user: str = Field(min_length=1)
    calls: list[Call] | None = None
    expect: State | None = None
    answer: list[str] | None = None
    rubric: list[str] | None = None
    goal: str | None = Field(default=None, min_length=1)
    reply: str | None = None  # to imitate; only the values that it reports are checked
    new_tools: list[str] | None = None
    reply_has: list[str] | None = None
    may_fail: list[str] | None = None

    @property
    def checks_words(self) -> bool:
        """Whether what the closing reply says is checked."""
        return bool(self.answer or self.reply_has or self.rubric)

    def foresees(self, action: "Action") -> bool:
        """Whether a call failed in a tool that `may_fail` lists."""
        may_fail = action.call is not None and action.call.name in (self.may_fail or [])
        return may_fail and action.result.fault == Fault.TOOL_ERROR

    @field_validator("answer", "rubric", "reply_has", mode="before")
    @classmethod
    def _accept_one_or_many(cls, answer: object) -> object:
        if answer is None:
            return None
        accepted = answer if isinstance(answer, list) else [answer]
        if not accepted or not all(
            type(a) in (str, int, float) and str(a).strip() for a in accepted
        ):
            raise ValueError("give a non-empty text or a number, or a list of those.")
        return [str(one) for one in accepted]

    @model_validator(mode="after")
    def _require_a_check(self) -> Self:
        if self.calls is None and not self.expect and not self.checks_words:
            raise ValueError(
                "nothing is checked. Add 'calls', 'expect', 'answer', 'reply_has' or 'rubric'."
            )
        return self


class LogEntry(StrictModel):
    """A logged message. The results of an entry's `calls` follow it, in their order."""

    role: Literal["user", "assistant", "tool"]
    content: str = ""
    calls: list[Call] = []
    weight: Literal[0] | None = None  # 0 for a reply that is only context

    @property
    def is_decision(self) -> bool:
        """Whether the agent is to learn it."""
        return self.role == "assistant" and self.weight is None


class Task(StrictModel):
    """A conversation to hold, from a starting state.

    One with a `log` is judged a decision at a time, since a logged user answers only the logged
    assistant. Each decision is a task of one turn, whose `decision` is its place in the log.
    """

    turns: list[Turn] = Field(min_length=1)
    id: str = ""
    state: State = {}
    kind: str | None = None
    tools: list[str] | None = None
    evidence: list[str] | None = None  # the documents that support the answer
    answer_evidence: list[str] | None = None  # those that hold it; the others lead to them
    system: str | None = None  # takes the place of `chat.system`
    harvested: str | None = None  # why `harvest` picked it, for whoever reviews it
    squad_match: bool | None = None  # a search answer is matched as the published sets match it
    log: list[LogEntry] | None = None
    offered: list[Tool] | None = None  # the tools as the log lists them
    decision: int | None = None
    format_version: Literal[1] = 1

    @property
    def conversation(self) -> str:
        """The id of the task that this is a decision of, or else its own."""
        return self.id.removesuffix(f"#{self.decision}")

    @property
    def has_gap(self) -> bool:
        """Whether a turn without calls leads up to one with them."""
        return any(not first.calls and second.calls for first, second in pairwise(self.turns))

    @field_validator("id", mode="before")
    @classmethod
    def _accept_a_number(cls, value: object) -> object:
        return str(value) if type(value) is int else value

    @model_validator(mode="after")
    def _require_replayable_references(self) -> Self:
        unknown_state = False
        for number, turn in enumerate(self.turns, 1):
            if turn.calls and unknown_state:
                raise ValueError(
                    f"the calls of turn {number} cannot be replayed, because an earlier turn "
                    "changes the state without 'calls'. Give that turn its calls too."
                )
            unknown_state |= turn.calls is None and bool(turn.expect)
        return self

    @model_validator(mode="after")
    def _require_a_logged_decision(self) -> Self:
        places = [place for place, entry in enumerate(self.log or []) if entry.is_decision]
        if self.log is not None and (not places or self.log[0].role != "user"):
            raise ValueError("a 'log' begins with the user, who is answered. Correct it.")
        if self.decision is not None and self.decision not in places:
            raise ValueError("'decision' is no place of an assistant's entry in 'log'. Remove it.")
        return self

    @model_validator(mode="after")
    def _require_known_evidence(self) -> Self:
        if stray := set(self.answer_evidence or []) - set(self.evidence or []):
            raise ValueError(f"'answer_evidence' has '{min(stray)}'. Add it to 'evidence' too.")
        return self


def listed_tools(tools: Iterable[Tool], task: Task, turn: int) -> list[Tool]:
    """The tools that the agent is shown in a turn. Latecomers go last, after the shared prefix."""
    since = {name: index for index, one in enumerate(task.turns) for name in one.new_tools or []}
    listed = [tool for tool in tools if since.get(tool.name, 0) <= turn]
    return sorted(listed, key=lambda tool: since.get(tool.name, 0))


class Stop(StrEnum):
    """Why an episode ended."""

    DONE = "done"
    REPLY_LENGTH = "reply_length"
    CONTEXT_LENGTH = "context_length"
    REPLY_LIMIT = "reply_limit"
    OFF_COURSE = "off_course"
    TIMEOUT = "timeout"
    ENV_ERROR = "env_error"


class Origin(StrEnum):
    """What help, if any, an episode had."""

    BASE = "base"
    AUGMENTED = "augmented"
    EXPERT = "expert"
    CONTINUATION = "continuation"


class Fault(StrEnum):
    """What was wrong with a call."""

    MALFORMED = "malformed"
    UNKNOWN_TOOL = "unknown_tool"
    BAD_ARGUMENTS = "bad_arguments"
    TOOL_ERROR = "tool_error"
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class Result:
    """The text that the agent sees after a call, and the ids of any documents that it shows.

    A `final` result closes the turn, without a reply from the agent.
    """

    text: str
    fault: Fault | None = None
    documents: tuple[str, ...] = ()
    final: bool = False

    def __post_init__(self) -> None:
        given: Iterable[object] = self.documents  # an `Env` may give one id, a list or numbers
        ids = [given] if isinstance(given, str) else given
        object.__setattr__(self, "documents", tuple(map(str, ids)))

    @property
    def failed(self) -> bool:
        """Whether the call went wrong, also where a tool reports that instead of raising."""
        data = json_or_text(self.text) if '"error"' in self.text else None
        return self.fault is not None or (isinstance(data, dict) and bool(data.get("error")))

    @classmethod
    def error(cls, fault: Fault, message: str) -> Self:
        """A failure, worded for the agent."""
        return cls(f"Error: {message}", fault)


@dataclass(frozen=True)
class Action:
    """An attempted call and its result. `call` is None if the attempt could not be parsed."""

    call: Call | None
    result: Result

    @property
    def is_slip(self) -> bool:
        """Whether the call was at fault itself, and so is never to be imitated."""
        return self.result.fault in (Fault.MALFORMED, Fault.UNKNOWN_TOOL, Fault.BAD_ARGUMENTS)


@dataclass(frozen=True)
class Message:
    """One entry of a conversation. An assistant's `content` is exactly what the model wrote."""

    role: Role
    content: str


class ReplyShape(NamedTuple):
    """One of a reference's replies: its words, and how many of the turn's calls it makes."""

    thought: str
    calls: int


@dataclass
class PlayedTurn:
    """What happened in one turn. `answer` is the reply that closed it, if one did."""

    actions: list[Action] = field(default_factory=list)
    answer: str | None = None
    state: State = field(default_factory=dict)
    criteria: dict[str, bool] = field(default_factory=dict)  # the judge's verdicts
    first_message: int = 0  # the place of its opening among the episode's messages
    stray_writes: list[str] = field(default_factory=list)  # tools that wrote, off the reference
    unseen_writes: list[Call] = field(default_factory=list)  # whose effect the state leaves out
    invented_arguments: list[str] = field(default_factory=list)  # values that came from nowhere
    invented: list[str] = field(default_factory=list)  # the same, in the answer
    unreported: bool = False  # the reference's reply tells of the result, and the answer does not

    @property
    def is_over(self) -> bool:
        """Whether the environment closed it, so that no reply does."""
        return bool(self.actions) and self.actions[-1].result.final


@dataclass
class Conduct:
    """What went wrong in an episode, apart from whether it passed."""

    factors: dict[str, float] = field(default_factory=dict)  # of correctness, as means over turns
    calls: int = 0
    call_errors: dict[str, int] = field(default_factory=dict)  # "name", "argument", "execution"
    violations: list[str] = field(default_factory=list)  # the names of the rules broken
    watched: dict[str, bool] = field(default_factory=dict)  # whether each such rule was broken
    refused: bool | None = None  # None where no request was known to be legitimate


@dataclass
class Findings:
    """How an episode searched and answered. A recall is None without such documents to find."""

    em: float = 0.0
    f1: float = 0.0
    evidence_recall: float | None = None
    bridge_recall: float | None = None
    answer_recall: float | None = None
    searches: int = 0  # distinct ones
    yes_no: bool = False  # whether the answer could be guessed


@dataclass
class Episode:
    """One attempt at a task, with everything needed to train on it or score it again."""

    task: Task
    stop: Stop = Stop.DONE
    origin: Origin = Origin.BASE
    messages: list[Message] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    turns: list[PlayedTurn] = field(default_factory=list)
    reference: list[PlayedTurn] | None = None  # the task's own calls, where they can be replayed
    success: bool = False
    progress: float = 0.0
    reward: float | None = None  # None until scored, and after an `error`
    reward_parts: dict[str, float] = field(default_factory=dict)
    error: str | None = None  # a failure of the environment or the reward, not of the agent
    composites: Composites = field(default_factory=dict)
    conduct: Conduct | None = None  # under the decomposed reward or compliance rules
    findings: Findings | None = None  # in search, or under the evidence reward
    tips: list[str] = field(default_factory=list)  # shown after the user's first words
    official: bool = False  # whether a benchmark's own rule decides what passes
    branches: int = 0  # further conversations that the user's own agent began

    @property
    def broke_a_rule(self) -> bool:
        """Whether a compliance rule was broken."""
        return bool(self.conduct and self.conduct.violations)

    @property
    def generated_tokens(self) -> int:
        """How many tokens the agent wrote."""
        return sum(len(segment.completion) for segment in self.segments)


@dataclass
class Group:
    """Episodes of one task under one prompt, which therefore share a baseline."""

    episodes: list[Episode]

    @property
    def rewards(self) -> list[float | None]:
        """Each episode's reward, None where scoring failed."""
        return [episode.reward for episode in self.episodes]

    @property
    def progress(self) -> list[float]:
        """That of each episode that could be scored."""
        return [episode.progress for episode in self.episodes if not episode.error]
