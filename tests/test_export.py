"""An exported folder, as plain transformers sees it."""

import json
from datetime import date
from functools import cache
from typing import Literal

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from support.commands import assert_refused, run
from support.models import CHATML, tiny_tokenizer
from support.templates import CALLS, HERMES, REFERRING, THINKS, USER_AND_ASSISTANT_ONLY
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import sparring
from sparring.chat.calls import with_calls
from sparring.chat.openai_format import tool_entry
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.envs.schemas import Signature
from sparring.exporting.jinja import standalone_template
from sparring.serving.deployment import find_deployment
from sparring.types import Message, Tool

tokenizer_for = cache(tiny_tokenizer)
SYSTEM = 'Be {{ 1 + 1 }} "kind" \\n %} é😀\n{% raw %}'
NO_TOOL_ROLE = (
    "{% for m in messages if m.role == 'tool' %}{{ raise_exception('no') }}{% endfor %}" + CHATML
)


class Address(BaseModel):
    items: list[int]
    city: str = "Oslo"


def ship(
    to: Address,
    speed: Literal["slow", "fast"],
    on: date | None = None,
    tags: list[str] = ["a"],  # noqa: B006
    insured: bool = True,
    weight: float = 1.5,
):
    """Ship it.

    Within a day.

    Args:
        speed: How
            fast.
    """


TOOLS = [
    Signature("ship", ship).tool,
    Tool(name="ping"),
    REFERRING,
    Tool(
        name="odd",
        parameters={
            "properties": {"a": True, "b": {"type": ["string", "null"]}, "c": {"const": 1}}
        },
    ),
]


@pytest.mark.parametrize("call_format", ["compact", "hermes-compact", "hermes", "llama"])
@pytest.mark.parametrize(
    "own", [CHATML, NO_TOOL_ROLE, USER_AND_ASSISTANT_ONLY, HERMES, THINKS], ids=range(5)
)
@given(
    st.lists(CALLS, min_size=1, max_size=2),
    st.sampled_from(["", "Hm."]),
    st.sampled_from([None, "", "Mine."]),
    st.booleans(),
    st.booleans(),
)
def test_the_exported_template_renders_what_training_did(
    own, call_format, calls, thought, system, with_tools, brief
):
    tokenizer, tools = tokenizer_for(own), TOOLS if with_tools else []
    settings = ChatSettings(format=call_format, system=SYSTEM, brief_tools=brief)
    template = ChatTemplate(tokenizer, settings)
    before = [Message("system", system)] * (system is not None) + [Message("user", "Go.")]
    after = [Message("tool", "pong")] * len(calls) + [
        Message("assistant", "Done."),
        Message("user", "More."),
    ]
    calling = {
        "role": "assistant",
        "content": thought or None,
        "tool_calls": [{"function": c.model_dump()} for c in calls],
    }
    exported = tokenizer.apply_chat_template(
        [*map(vars, before), calling, *map(vars, after)],
        tools=list(map(tool_entry, tools)),
        chat_template=standalone_template(tokenizer, template),
        add_generation_prompt=True,
        tokenize=False,
    )
    written = Message("assistant", with_calls(template.call_format, thought, calls))
    assert exported == template.render([*before, written, *after], tools)


@pytest.mark.parametrize(("tuning", "flags"), [("full", []), ("lora", []), ("lora", ["--adapter"])])
def test_plain_transformers_writes_what_evaluation_did(project, tuning, flags):
    out, folder = project.parent / "run", project.parent / "new/agent"
    settings = {
        "engine.tuning": tuning,
        "chat.system": "Be brief.",
        "env.validation_tasks": None,
        "sft.learning_rate": 0.01,
    }
    summary = sparring.train(project, out=out, overrides=settings, progress=False)
    assert run("export", out, folder, *flags).exit_code == 0
    base, final = (
        sparring.read_episodes(out / f"episodes/eval-{name}.jsonl.gz")[0]
        for name in ("base", summary["final_checkpoint"])
    )
    inputs = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        [vars(final.messages[0])],
        tools=json.loads((folder / "tools.json").read_text()),
        add_generation_prompt=True,
        return_tensors="pt",
    )
    with torch.no_grad():
        written = AutoModelForCausalLM.from_pretrained(folder).generate(
            **inputs, generation_config=GenerationConfig.from_pretrained(folder, max_new_tokens=6)
        )
    assert tuple(written[0].tolist()) == final.segments[0].context + final.segments[0].completion
    assert final.segments[0].completion != base.segments[0].completion
    assert (folder / "model.safetensors").exists() != bool(flags)
    card = (folder / "README.md").read_text()
    assert "| This model | 0.00 |" in card
    assert str(project.parent.parent) not in card

    template, tools = find_deployment(str(folder), {}).template, [Tool(name="ping")]
    assert template.render(final.messages[:1], tools) == find_deployment(
        str(out), {}
    ).template.render(final.messages[:1], tools)


def test_wrong_exports_leave_everything_alone(trained):
    assert_refused(run("export", trained, trained.parent), "not an empty folder")
    assert_refused(run("export", trained, trained.parent / "new", "--adapter"), "no adapter")
    assert_refused(run("export", trained.parent, trained.parent / "new"), "is not a run")
    assert not (trained.parent / "new").exists()


@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_the_sampling_settings_are_those_of_the_score(project, temperature):
    out, folder = project.parent / "run", project.parent / "agent"
    sparring.train(project, out=out, overrides={"eval.temperature": temperature, "train.steps": 0})
    sparring.export(out, folder)
    stored = GenerationConfig.from_pretrained(folder)
    assert (stored.do_sample, stored.temperature) == (temperature > 0, temperature)
    assert (stored.top_k, stored.top_p, stored.max_new_tokens) == (0, 1, 6)
