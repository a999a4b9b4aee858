"""pydantic-ai, with a tool that requires approval. The shop is a sample.

Needs SAYSO_URL, SAYSO_TOKEN, SAYSO_MODEL and OPENAI_API_KEY, and the extra `pydantic-ai` with openai.
"""

import asyncio
import os

from pydantic_ai import Agent

from sayso_client.adapters.pydantic_ai import run_agent

agent = Agent(f"openai-chat:{os.environ['SAYSO_MODEL']}", name="billing", instructions="You handle refunds.")


@agent.tool_plain(requires_approval=True)
def refund(order_id: str, amount: float) -> str:
    """Refund part of an order."""
    print(f"Refunding {amount:.2f} on {order_id}")
    return f"Refunded {amount:.2f}."


result = asyncio.run(run_agent(agent, "Refund 480 on order A-1042.", risk="high"))
print(result.output)
