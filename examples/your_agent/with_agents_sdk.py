"""An agent in the OpenAI Agents SDK. Its client takes the base URL from OPENAI_BASE_URL."""

import assistant
from agents import Agent, Runner, function_tool

agent = Agent(
    "assistant",
    instructions=assistant.PROMPT,
    tools=[function_tool(tool, strict_mode=False) for tool in assistant.TOOLS],
    tool_use_behavior="stop_on_first_tool",
)


async def run(task, base_url):
    assistant.made.clear()
    await Runner.run(agent, task["prompt"])
    return assistant.reward(task)
