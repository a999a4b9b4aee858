"""A Microsoft Agent Framework agent behind its own AG-UI adapter. Its arguments are PORT and MODEL_URL."""

import sys

import uvicorn
from agent_framework import Agent, tool
from agent_framework.ag_ui import add_agent_framework_fastapi_endpoint
from agent_framework_openai import OpenAIChatCompletionClient
from fastapi import FastAPI

app = FastAPI()
effects = []


@tool(approval_mode="always_require")
def refund(order: str, amount: int) -> str:
    """Refund part of an order."""
    effects.append([order, amount])
    return f"refunded {amount} on {order}"


@app.get("/effects")
def take_effects():
    taken, effects[:] = sorted(effects), []
    return taken


client = OpenAIChatCompletionClient(model="scripted", api_key="unused", base_url=sys.argv[2])
agent = Agent(client=client, name="shop", instructions="Be fair.", tools=[refund])
add_agent_framework_fastapi_endpoint(app, agent, "/agent", single_user=True)
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
