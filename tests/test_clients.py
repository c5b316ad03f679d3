"""The Responses API, and the agent frameworks that people point at `sparring serve`."""

import asyncio
import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from support.served import client_of

from sparring.chat.native import HermesFormat
from sparring.types import Call

FIND = Call(name="find_order", arguments={"customer": "Zoë"})
REFUND = Call(name="refund_order", arguments={"order_id": 41})
ASKED, ANSWER = "Refund Zoë.", "Order 41 is refunded."
TOOLS = [
    {
        "type": "function",
        "name": call.name,
        "parameters": {"properties": {key: {"type": kind}}},
        "strict": False,
    }
    for call, key, kind in [(FIND, "customer", "string"), (REFUND, "order_id", "integer")]
]


def script(prompt):
    """Goes on only if the whole conversation so far has come back as it was written."""
    first, second = f"Let me see.\n{HermesFormat().write([FIND])}", HermesFormat().write([REFUND])
    found = f"{first}<|im_end|>\n<|im_start|>tool\n41<|im_end|>\n<|im_start|>assistant\n"
    if f"{found}{second}<|im_end|>\n<|im_start|>tool\nok" in prompt:
        return ANSWER
    return second if prompt.endswith(found) else first if "\nLet me" not in prompt else "Lost."


@pytest.fixture(scope="module")
def client():
    with client_of(script, "auto") as served:
        yield served


def shop():
    """Two tools, and the calls that they get."""
    made = []

    def find_order(customer: str) -> str:
        """Find a customer's order."""
        made.append(customer)
        return "41"

    def refund_order(order_id: int) -> str:
        """Refund an order."""
        made.append(order_id)
        return "ok"

    return [find_order, refund_order], made


def respond(client, stream, **options):
    if not stream:
        raw = client.responses.with_raw_response.create(model="shop", **options)
        return Response.model_validate_json(raw.content)
    events = list(client.responses.create(model="shop", stream=True, **options))
    for event in events:
        TypeAdapter(ResponseStreamEvent).validate_python(event.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    pieces = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(pieces) == events[-1].response.output_text
    return events[-1].response


def with_openai(client, tools, stream):
    items, by_name = [{"role": "user", "content": ASKED}], {tool.__name__: tool for tool in tools}
    for _ in range(3):
        response = respond(client, stream, input=items, tools=TOOLS)
        items += [item.to_dict() for item in response.output]
        for call in (item for item in response.output if item.type == "function_call"):
            output = by_name[call.name](**json.loads(call.arguments))
            items.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": output}
            )
    return response.output_text


async def with_agents_sdk(url, tools, stream, responses):
    import agents

    agents.set_tracing_disabled(True)  # or it would report to OpenAI
    kind = agents.OpenAIResponsesModel if responses else agents.OpenAIChatCompletionsModel
    async with openai.AsyncOpenAI(base_url=url, api_key="none") as own:
        tools = list(map(agents.function_tool, tools))
        agent = agents.Agent("shop", instructions="Help.", model=kind("shop", own), tools=tools)
        if not stream:
            return (await agents.Runner.run(agent, ASKED)).final_output
        result = agents.Runner.run_streamed(agent, ASKED)
        assert [event async for event in result.stream_events()]
        return result.final_output


async def with_pydantic_ai(url, tools, stream, responses):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    kind = OpenAIResponsesModel if responses else OpenAIChatModel
    agent = Agent(kind("shop", provider=OpenAIProvider(base_url=url, api_key="none")), tools=tools)

    streamed = []

    async def watch(_, events):
        streamed.extend([event async for event in events])

    result = await agent.run(ASKED, event_stream_handler=watch if stream else None)
    assert bool(streamed) == stream
    return result.output


async def with_langchain(url, tools, stream, responses):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    options = {"streaming": stream, "use_responses_api": responses}
    agent = create_agent(ChatOpenAI(model="shop", base_url=url, api_key="none", **options), tools)
    return agent.invoke({"messages": [{"role": "user", "content": ASKED}]})["messages"][-1].text


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_client_finishes_a_conversation(client, stream):
    tools, made = shop()
    assert (with_openai(client, tools, stream), made) == (ANSWER, ["Zoë", 41])


@pytest.mark.slow
@pytest.mark.xdist_group("frameworks")  # which take seconds to import
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("converse", [with_agents_sdk, with_pydantic_ai, with_langchain])
def test_a_framework_finishes_a_conversation(client, converse, stream, responses):
    tools, made = shop()
    said = asyncio.run(converse(str(client.base_url), tools, stream, responses))
    assert (said, made) == (ANSWER, ["Zoë", 41])


@pytest.mark.parametrize("stream", [False, True])
def test_responses_take_each_tool_choice_and_a_format(client, stream):
    def output(**options):
        items = respond(client, stream, input=ASKED, tools=TOOLS, **options).output
        return [item.name if item.type == "function_call" else item.type for item in items]

    named = {"type": "function", "name": "refund_order"}
    assert output() == ["message", "find_order"]
    assert output(tool_choice="none") == ["message"]
    assert output(tool_choice=named) == ["refund_order"]
    for mode, items in [("auto", ["message", "refund_order"]), ("required", ["refund_order"])]:
        assert (
            output(tool_choice={"type": "allowed_tools", "mode": mode, "tools": [named]}) == items
        )
    text = {"format": {"type": "json_schema", "name": "n", "schema": {"const": [1]}}}
    assert respond(client, stream, input=ASKED, tools=TOOLS, text=text).output_text == "[1]"


@pytest.mark.parametrize("stream", [False, True])
def test_a_cut_off_call_is_reported_and_left_out(client, stream):
    response = respond(client, stream, input=ASKED, tools=TOOLS, max_output_tokens=50)
    assert (response.status, response.output_text) == ("incomplete", "Let me see.")
    assert len(response.output) == 1
    details = response.incomplete_details
    assert (details.reason, details.cut_off) == ("max_output_tokens", "tool_call")


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({"previous_response_id": "resp_1"}, "nothing is stored"),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "function_call_output"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "only text"),
        ({"input": [{"type": "function_call", "name": "a", "arguments": "{"}]}, "not valid JSON"),
        ({"tools": [{"type": "web_search"}]}, "function"),
        ({"input": []}, "input"),
    ],
)
def test_what_responses_cannot_do_is_refused(client, wrong, words):
    with pytest.raises(openai.BadRequestError, match=words):
        client.responses.create(**{"model": "shop", "input": ASKED} | wrong)
