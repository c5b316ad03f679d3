"""Calls that are held to their tools' schemas."""

from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.models import tiny_tokenizer
from support.templates import CALLS, NESTED, REFERRING

from sparring.chat.calls import read_calls
from sparring.chat.settings import ChatSettings
from sparring.chat.template import ChatTemplate
from sparring.engine.drawing import Distributions
from sparring.engine.requests import Request
from sparring.engine.sampling import PendingReply
from sparring.envs.declared import argument_fault
from sparring.types import Call, Tool

FORMATS = ["compact", "hermes-compact", "llama"]
ODD = Tool(
    name="odd",
    parameters={
        "properties": {
            "code": {"type": "string", "pattern": "^(?!x)"},  # beyond llguidance
            "at": {"type": "string", "format": "date-time"},
            "lost": {"$ref": "#/nowhere"},
            "old": {"type": "integer", "nullable": True},
        }
    },
)
TOOLS = [*NESTED, REFERRING, ODD, Tool(name="ping")]
ORDER = {"rush": True, "lines": [{"count": 2, "item": "tea", "note": None}], "to": {"zip": "12345"}}


@cache
def template_for(call_format, with_tags=False):
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<tool_call>", "</tool_call>"] * with_tags)
    return ChatTemplate(tokenizer, ChatSettings(format=call_format))


def accepts(template, text, tools=TOOLS, **options):
    constraint = template.grammars.calls(tools, **options)()
    return all(map(constraint.take, [*template.encode(text), template.end_of_turn]))


def sampled(template, grammar, seed, logits):
    reply = PendingReply(Request((), 900, 1.0, seed, template.stop_ids, constraint=grammar))
    distributions = Distributions.of(logits[None])
    while not reply.finished:
        distributions.draw(0, reply)
    return template.read(reply.tokens)


@pytest.mark.parametrize("call_format", FORMATS)
def test_noise_writes_only_valid_calls(call_format):
    template, tools = template_for(call_format, with_tags=True), {t.name: t for t in NESTED}
    logits, grammar = torch.zeros(270), template.grammars.calls(NESTED, required=True)
    logits[[*template.encode('"]})'), template.end_of_turn]] = 3  # so that most come to an end
    replies = [sampled(template, grammar, seed, logits) for seed in range(25)]
    calls = [c for text, ended in replies if ended for c in read_calls(template.call_format, text)]
    assert len(calls) >= 20
    assert {call.name for call in calls} == set(tools)
    assert not any(argument_fault(tools[call.name], call) for call in calls)


@pytest.mark.parametrize("call_format", FORMATS)
@pytest.mark.parametrize(
    ("name", "arguments", "is_valid"),
    [
        ("order", ORDER, True),  # in another order than the schema's, at each level
        ("order", ORDER | {"lines": []}, False),
        ("order", ORDER | {"lines": [{"item": "tea", "count": 10}]}, False),
        ("order", ORDER | {"lines": [{"item": "ale", "count": 1}]}, False),
        ("order", ORDER | {"to": {"zip": "1234"}}, False),
        ("order", ORDER | {"colour": "red"}, False),
        ("order", {"lines": ORDER["lines"]}, False),
        ("ordr", ORDER, False),
        ("book", {"to": {"via": [{"via": [], "city": "é\n"}], "city": "B"}, "on": "today"}, True),
        ("book", {"to": {"via": [{"via": [{}], "city": "A"}], "city": "B"}, "on": "x"}, False),
        ("book", {"to": {"city": "B"}, "on": "x", "fares": {"a": 1.5}, "pair": [1, "b"]}, True),
        ("book", {"to": {"city": "B"}, "on": "x", "fares": {"a": -1}}, False),
        ("odd", {"old": None, "lost": [1], "at": "noon", "code": "y"}, True),
        ("odd", {"code": 1}, False),
        ("ping", {}, True),
        ("ping", {"a": 1}, False),
    ],
)
def test_the_valid_calls_are_the_possible_ones(call_format, name, arguments, is_valid):
    template = template_for(call_format)
    written = template.call_format.write([Call(name=name, arguments=arguments)])
    assert accepts(template, written) == is_valid
    assert accepts(template, f"Let me see. {written}") == is_valid


@given(st.lists(CALLS, min_size=1, max_size=2), st.booleans())
def test_an_open_schema_takes_any_json(calls, with_tags):
    template = template_for("hermes-compact", with_tags)
    text, tools = template.call_format.write(calls), [Tool(name="ping", parameters={})]
    assert accepts(template, text, tools)
    assert accepts(template, text, tools, parallel=False) == (len(calls) == 1)


@pytest.mark.parametrize("call_format", FORMATS)
def test_speaking_stays_free(call_format):
    template = template_for(call_format)
    wrong = template.call_format.write([Call(name="unknown")])
    for text in ["[1] is {a} <b> [c] é", f"<think>{wrong}</think> No."]:
        assert accepts(template, text)
        assert not accepts(template, text, required=True)
    assert not accepts(template, f"<think></think>{wrong}")


def test_a_key_is_not_repeated():
    assert accepts(template_for("compact"), "[odd(old=1)]")
    assert not accepts(template_for("compact"), "[odd(old=1, old=1)]")


def test_a_second_draw_keeps_the_allowed_tokens_in_proportion():
    template = template_for("compact")
    logits = torch.zeros(270)
    logits[list(template.encode("12x"))] = torch.tensor([1.0, 3.0, 20.0]).log()
    grammar = template.grammars.constraint({"enum": [1, 2]})
    texts = [sampled(template, grammar, seed, logits)[0] for seed in range(400)]
    assert (texts.count("1"), texts.count("2")) == pytest.approx((100, 300), abs=25)
