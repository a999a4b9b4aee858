"""LangChain, with a gated tool. The shop is a sample.

Needs SAYSO_URL, SAYSO_TOKEN, SAYSO_MODEL and OPENAI_API_KEY, and the extra `langchain` with langchain-openai.
"""

import os

from langchain.agents import create_agent

from sayso_client.adapters.langchain import SaysoMiddleware


def refund(order_id: str, amount: float) -> str:
    """Refund part of an order."""
    print(f"Refunding {amount:.2f} on {order_id}")
    return f"Refunded {amount:.2f}."


agent = create_agent(
    f"openai:{os.environ['SAYSO_MODEL']}",
    [refund],
    name="billing",
    system_prompt="You handle refunds.",
    middleware=[SaysoMiddleware(gate={"refund"}, risk="high")],
)
state = agent.invoke({"messages": [("user", "Refund 480 on order A-1042.")]})
print(state["messages"][-1].text)
