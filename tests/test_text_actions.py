"""The plain format, the history window, and environments that close a turn."""

from contextlib import nullcontext

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.commands import assert_refused, run
from support.models import tiny_model, tiny_tokenizer
from support.playing import make_arena, one_turn, ready
from support.sampling import sample

import sparring
from sparring.chat.calls import MalformedCall, before_calls, read_calls
from sparring.chat.conversation import Conversation
from sparring.chat.history import windowed
from sparring.chat.openai_format import tool_entry
from sparring.chat.plain import PlainFormat
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.engine import Engine
from sparring.engine.settings import EngineSettings
from sparring.exporting.jinja import standalone_template
from sparring.types import Message, Tool

ACT = Tool(name="act", description="Say one action.")


@pytest.mark.parametrize(
    ("reply", "thought"),
    [("go to desk 1", ""), ("Thought: look.\nACTION: go to desk 1\n", "Thought: look.\n")],
)
def test_the_action_is_the_last_line(reply, thought):
    [call] = read_calls(PlainFormat(), reply)
    assert (call.arguments["action"], before_calls(PlainFormat(), reply)) == (
        "go to desk 1",
        thought,
    )
    with pytest.raises(MalformedCall):
        read_calls(PlainFormat(), "<think>go to desk 1</think> ")


@given(st.integers(0, 20), st.integers(1, 8))
def test_the_window_keeps_the_task_and_the_latest_exchanges(count, history):
    roles = ["system", "user", "assistant", "user", *["assistant", "tool", "tool"] * count]
    kept = windowed(range(len(roles)), roles, history)
    exchanges = (len(kept) - 4) // 3
    assert min(count, (history + 1) // 2) <= exchanges <= history
    assert kept == [0, 1, 2, 3, *range(len(roles) - 3 * exchanges, len(roles))]


def test_under_a_window_each_token_trains_in_the_context_it_was_sampled_in():
    engine = Engine(tiny_model(), EngineSettings(device="cpu", precision="fp32"))
    template = ChatTemplate(tiny_tokenizer(), ChatSettings(format="plain", history=2))
    conversation = Conversation(template, [ACT])
    conversation.add(Message("user", "The task."))
    for number in range(5):
        conversation.add_reply(sample(engine.sampler, [conversation.context()])[0])
        conversation.add(Message("tool", f"room{number}"))
    segments = conversation.segments
    last = template.decode(segments[-1].context)
    assert [word in last for word in ("The task.", "room1", "room2")] == [True, False, True]
    sampled = [torch.tensor(segment.logprobs) for segment in segments]
    torch.testing.assert_close(engine.learner.score(segments), sampled, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("history", [None, 1, 3])
def test_an_exported_template_has_the_format_and_the_window(history):
    template = ChatTemplate(
        tokenizer := tiny_tokenizer(), ChatSettings(format="plain", history=history)
    )
    ours, theirs = [Message("user", "Go.")], [{"role": "user", "content": "Go."}]
    for number in map(str, range(6)):
        ours += [Message("assistant", number), Message("tool", f"room{number}")]
        call = {"function": {"name": "act", "arguments": {"action": number}}}
        theirs += [{"role": "assistant", "tool_calls": [call]}, vars(ours[-1])]
        assert template.render(ours, [ACT]) == tokenizer.apply_chat_template(
            theirs,
            tools=[tool_entry(ACT)],
            chat_template=standalone_template(tokenizer, template),
            add_generation_prompt=True,
            tokenize=False,
        )


def test_other_tools_are_refused_in_the_plain_format(project):
    assert_refused(run("check", project, "--set", "chat.format=plain"), "'plain'", "find_order")


@pytest.mark.parametrize("final", [False, True])
def test_a_game_of_ones_own_must_close_its_turns(project, final):
    class Door(sparring.Env):
        replayable, opening = True, {"monday": "9 to 5"}

        async def start(self):
            return [Tool(name="act", parameters={"properties": {"action": {}}})]

        async def call(self, call):
            return sparring.Result("Open.", final=final)

    task = '{"prompt": "Leave.", "calls": [{"name": "act", "arguments": {"action": "open"}}]}'
    for name in ("train.jsonl", "test.jsonl"):
        (project.parent / name).write_text(task)
    if final:
        assert ready(make_arena(Door), one_turn("Leave.")).words(0) == "Leave."
    with nullcontext() if final else pytest.raises(sparring.InputError, match="final=True"):
        sparring.check(project, tools=Door, overrides={"chat.format": "plain"})
