"""LangGraph, with a node that calls `interrupt()`. The shop is a sample.

Needs SAYSO_URL and SAYSO_TOKEN, and the extra `langchain`.
"""

from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from sayso_client.adapters.langchain import invoke


class Order(TypedDict):
    order_id: str
    amount: float


def refund(order: Order) -> None:
    if interrupt({"tool": "refund", "args": order}):
        print(f"Refunding {order['amount']:.2f} on {order['order_id']}")


builder = StateGraph(Order).add_node(refund).add_edge(START, "refund")
graph = builder.compile(InMemorySaver(), name="billing")
invoke(graph, {"order_id": "A-1042", "amount": 480}, {"configurable": {"thread_id": "ticket-7"}})
