"""What a new user gets wrong or combines, on LangChain and pydantic-ai."""

import asyncio
import os

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel
from pydantic_ai import Agent

from sayso_client import Sayso, SaysoError
from sayso_client.adapters.langchain import SaysoMiddleware, invoke
from sayso_client.adapters.pydantic_ai import run_agent


def refund(order_id: str, amount: float) -> str:
    """Refund part of an order."""
    print(f"ran: {order_id} {amount:.0f}")
    return "Refunded."


def on_langchain(tool, gate=()):
    agent = create_agent("openai:scripted", [tool], middleware=[SaysoMiddleware(gate=gate)])
    print(
        "told:", [each.text for each in agent.invoke({"messages": "Go."})["messages"] if each.type == "tool"]
    )


def on_pydantic_ai(tool, gate=()):
    result = asyncio.run(run_agent(Agent("openai-chat:scripted", tools=[tool]), "Go.", gate=gate))
    print("told:", [part.content for part in result.all_messages()[2].parts])


class Address(BaseModel):
    city: str


def ask_with_schemas(state):
    for schema in (bool, bool, int, Address, Address):
        print("answer:", repr(interrupt("Well?", response_schema=schema)))


for framework in (on_langchain, on_pydantic_ai):
    framework(refund, {"refnud"})
    framework(Sayso().gate(refund))

graph = (
    StateGraph(dict).add_node(ask_with_schemas).add_edge(START, "ask_with_schemas").compile(InMemorySaver())
)
try:
    invoke(graph, {}, {"configurable": {"thread_id": "forms"}})
except Exception as error:
    print("raised:", type(error).__name__, error)

os.environ["SAYSO_TOKEN"] = "wrong"
for framework in (on_langchain, on_pydantic_ai):
    try:
        framework(refund, {"refund"})
    except SaysoError as error:
        print("raised:", type(error).__name__, error)
