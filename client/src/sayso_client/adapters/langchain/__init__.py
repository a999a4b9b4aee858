"""LangChain and LangGraph: add `SaysoMiddleware` to an agent, or run any graph with `invoke`."""

from sayso_client.adapters.langchain.graphs import ainvoke, invoke
from sayso_client.adapters.langchain.middleware import SaysoMiddleware

__all__ = ["SaysoMiddleware", "ainvoke", "invoke"]
