"""An agent in Pydantic AI. Its client takes the base URL from OPENAI_BASE_URL."""

import assistant
from pydantic_ai import Agent

agent = Agent("openai:gpt-5", instructions=assistant.PROMPT, tools=assistant.TOOLS)


async def run(task, base_url):
    assistant.made.clear()
    await agent.run(task["prompt"])
    return assistant.reward(task)
