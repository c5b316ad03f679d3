"""New words from a second model: other wordings of the logs, and new conversations after them.

The prompts' examples are model-written.
"""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from sparring.chat.calls import without_reasoning
from sparring.chat.openai_format import ChatMessage
from sparring.envs.replay import PreparedTask
from sparring.growth.grower import Grower
from sparring.growth.judge import BlindJudge, as_prompt
from sparring.growth.mentions import key_of
from sparring.llm import LanguageModel
from sparring.rewards.grounding import Sources
from sparring.types import Call, LogEntry, Message, Tool

Log = list[LogEntry]
_REWORD = "Rewrite the customer's message in other words. Keep every name, number, date and time."
_REWORDINGS = (
    ("I need a taxi to Elm Street at 6 pm.", "Could you get me a cab for 6 pm, to Elm Street?"),
    ("Is order 58 here yet?", "I was wondering whether order 58 has arrived."),
    ("Make it four instead.", "Actually, change that to four."),
)
_WRITING_TEMPERATURE = 0.9
_MOST_SHOWN, _MOST_ASKED, _LONGEST = 5, 2, 400


class Unusable(Exception):
    """Why what the model wrote is thrown away."""


@dataclass(frozen=True)
class Writer:
    """Its methods return a log that has passed every check, or raise Unusable or NoReply."""

    model: LanguageModel
    grower: Grower

    async def reworded(self, ready: PreparedTask, seed: int) -> Log:
        """The log with other words for each request that a call follows, where those hold."""
        log, problem = list(ready.task.log or []), "it has no request that a call follows"
        for place in _requests(log):
            try:
                log = await self._with_new_words(ready, log, place, seed + place)
            except Unusable as error:
                problem = str(error)
        if log == ready.task.log:
            raise Unusable(problem)
        return log

    async def continued(self, ready: PreparedTask, seed: int) -> Log:
        """A new conversation up to one call, from nothing or from a part of this log."""
        rng, log = random.Random(seed), list(ready.task.log or [])
        if not (places := _requests(log)):
            raise Unusable("it has no request that a call follows")
        place = rng.choice(places)
        is_first = not any(entry.calls for entry in log[:place])
        history = [] if is_first else log[:place]
        history = [e.model_copy(update={"weight": 0}) if e.is_decision else e for e in history]
        new, tool = list(history), log[place + 1].calls[0].name
        for _ in range(1 + _MOST_ASKED):
            new.append(LogEntry(role="user", content=await self._request(ready, new, tool, rng)))
            reply = await self.model.reply(
                as_prompt(self._system(ready), new),
                ready.tools,
                seed=rng.getrandbits(31),
                temperature=_WRITING_TEMPERATURE,
            )
            if reply.calls is None or reply.cut:
                raise Unusable("its reply cannot be read")
            if reply.calls:
                new.append(LogEntry(role="assistant", calls=reply.calls))
                return await self._verified(ready, new, history)
            if not (question := without_reasoning(reply.text)).endswith("?"):
                break
            new.append(LogEntry(role="assistant", content=question))
        raise Unusable("it led to no call")

    async def _with_new_words(self, ready: PreparedTask, log: Log, place: int, seed: int) -> Log:
        messages, old = [Message("system", _REWORD)], log[place].content
        for said, again in _REWORDINGS:
            messages += [Message("user", said), Message("assistant", again)]
        text = await self._write([*messages, Message("user", old)], seed)
        if key_of(text) == key_of(old):
            raise Unusable("its words are the same")
        new = [*log[:place], LogEntry(role="user", content=text), *log[place + 1 :]]
        values = [self.grower.values_said(ready, one, place) for one in (log, new)]
        if values[0] != values[1] or Sources([old]).lacking_in_reply(text):
            raise Unusable("a value was lost or added")
        await self._judge(ready, new, place + 1)
        return new

    async def _request(self, ready: PreparedTask, log: Log, tool: str, rng: random.Random) -> str:
        """What a user says next. It is shown how the logs' users came to the same tool."""
        logs = [seed.task.log or [] for seed in self.grower.seeds]
        said = [one[n].content for one in logs for n in _requests(one) if _calls(one[n + 1], tool)]
        shown = "\n".join(f"- {text}" for text in rng.sample(said, min(_MOST_SHOWN, len(said))))
        [about] = [one.description or one.name for one in ready.tools if one.name == tool]
        so_far = "\n".join(f"{e.role}: {e.content}" for e in log if e.content and e.role != "tool")
        question = (
            f"An assistant can do this: {about}\nUsers have said:\n{shown}\n\n"
            + (f"The conversation so far:\n{so_far}\n\n" if log else "")
            + "Write the user's next message, with other words and details. Write nothing else."
        )
        text = await self._write([Message("user", question)], rng.getrandbits(31))
        if key_of(text) in map(key_of, said):
            raise Unusable("it copied a message")
        return text

    async def _write(self, messages: Sequence[Message], seed: int) -> str:
        reply = await self.model.reply(messages, seed=seed, temperature=_WRITING_TEMPERATURE)
        text = re.sub(r"(?i)^(user:|-)\s*", "", without_reasoning(reply.text)).strip('" ')
        if reply.cut or reply.calls != [] or "\n" in text or not 0 < len(text) <= _LONGEST:
            raise Unusable("it wrote no single message")
        return text

    async def _verified(self, ready: PreparedTask, log: Log, history: Log) -> Log:
        calls, known = log[-1].calls, {tool.name for tool in ready.tools}
        if any(call.name not in known for call in calls):
            raise Unusable("it called an unknown tool")
        if self.grower.faults(ready, log) > self.grower.faults(ready, history):
            raise Unusable("its call is invalid, or has a value that nobody gave")
        await self._judge(ready, log, len(log) - 1)
        return log

    async def _judge(self, ready: PreparedTask, log: Log, place: int) -> None:
        async def decide(messages: list[ChatMessage], tools: Sequence[Tool]) -> list[Call] | None:
            return (await self.model.reply(messages, tools)).calls

        judge = BlindJudge(decide, self._system(ready), ready.tools)
        if complaint := await judge.complaint(log, place):
            raise Unusable(f"the judge disagrees. {complaint.removesuffix('.')}")

    def _system(self, ready: PreparedTask) -> str:
        return self.grower.system if ready.task.system is None else ready.task.system


def _requests(log: Sequence[LogEntry]) -> list[int]:
    """The places of the user's messages that a call follows."""
    calling = (n for n, entry in enumerate(log) if entry.calls and entry.is_decision)
    return [n - 1 for n in calling if log[n - 1].role == "user"]


def _calls(entry: LogEntry, tool: str) -> bool:
    return any(call.name == tool for call in entry.calls)
