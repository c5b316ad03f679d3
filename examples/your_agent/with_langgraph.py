"""An agent in LangGraph. Its client takes the base URL from OPENAI_BASE_URL."""

import assistant
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

model = ChatOpenAI(model="gpt-5").bind_tools(assistant.TOOLS)


def decide(state):
    return {"messages": [model.invoke([("system", assistant.PROMPT), *state["messages"]])]}


graph = StateGraph(MessagesState).add_node(decide).add_node("tools", ToolNode(assistant.TOOLS))
agent = graph.add_edge(START, "decide").add_conditional_edges("decide", tools_condition).compile()


def run(task, base_url):
    assistant.made.clear()
    agent.invoke({"messages": [("user", task["prompt"])]})
    return assistant.reward(task)
