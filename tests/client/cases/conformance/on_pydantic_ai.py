from pydantic_ai import Agent, ApprovalRequired, RunContext, Tool
from shop import HELPER_PROMPT, PROMPT, close, look_up, serve, wipe
from shop import refund as plain_refund

from sayso_client.adapters.pydantic_ai import run_agent

MODEL = "openai-chat:scripted"
helper = Agent(MODEL, instructions=HELPER_PROMPT, tools=[wipe])


async def delegate(task: str) -> str:
    """Hand a task to the helper."""
    return (await helper.run(task)).output


def refund(ctx: RunContext, order_id: str, amount: float) -> str:
    """Refund part of an order."""
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return plain_refund(order_id, amount)


async def work(task):
    marked = Tool(plain_refund, requires_approval=True) if "aborted" in task else refund
    agent = Agent(MODEL, name="billing", instructions=PROMPT, tools=[marked, look_up, close, delegate])
    await run_agent(agent, task, gate={"wipe"})


serve(work)
