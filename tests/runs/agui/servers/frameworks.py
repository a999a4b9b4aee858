"""Real LangGraph and pydantic-ai agents behind their own AG-UI adapters. Only the models' words are scripted.

It runs in an environment of its own: `python frameworks.py PORT`.
A user message lists orders; the model asks to refund 100 on each, and looks up those that end in `?`.
`GET /effects` says which refunds ran.
"""

import json
import sys
import time
from datetime import UTC, datetime, timedelta

import uvicorn
from ag_ui_langgraph import LangGraphAgent, add_langgraph_fastapi_endpoint
from fastapi import FastAPI, Request
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt
from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.ui.ag_ui import AGUIAdapter

app = FastAPI()
effects = []


def refund(order: str, amount: int) -> str:
    """Refund part of an order."""
    effects.append([order, amount])
    return f"refunded {amount} on {order}"


def lookup(order: str, amount: int) -> str:
    """Look an order up."""
    return "found"


@app.get("/effects")
def take_effects():
    taken, effects[:] = sorted(effects), []
    return taken


def arguments_for(order):
    return {"order": order, "amount": 100} | ({"config": {"force": True}} if order.endswith("!") else {})


def calls_for(text):
    return [(f"call_{order}", json.dumps(arguments_for(order))) for order in text.split()]


class ScriptedChat(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _stream(self, messages, stop=None, run_manager=None, **options):
        if messages[-1].type != "human":
            yield ChatGenerationChunk(message=AIMessageChunk("Done."))
            return
        for index, (call_id, arguments) in enumerate(calls_for(messages[-1].content)):
            pieces = [{"name": "refund", "id": call_id, "args": ""}, {"args": arguments}]
            if call_id.endswith("?"):  # Some providers send a call whole.
                pieces = [{"name": "lookup", "id": call_id, "args": arguments}]
            for piece in pieces:
                chunk = AIMessageChunk("", tool_call_chunks=[piece | {"index": index}])
                yield ChatGenerationChunk(message=chunk)

    def _generate(self, messages, stop=None, run_manager=None, **options):
        first, *rest = self._stream(messages)
        return ChatResult(generations=[ChatGeneration(message=sum(rest, first).message)])


def with_middleware(mode, allowed=True):
    middleware = HumanInTheLoopMiddleware({"refund": allowed}, interrupt_mode=mode)
    return create_agent(
        ScriptedChat(), [refund, lookup], middleware=[middleware], checkpointer=InMemorySaver()
    )


def with_nodes(node):
    """One parallel node for each order."""
    graph = StateGraph(MessagesState)
    graph.add_node("refund", node)
    graph.add_conditional_edges(
        START, lambda state: [Send("refund", order) for order in state["messages"][-1].content.split()]
    )
    return graph.compile(checkpointer=InMemorySaver())


def question(order):
    return {"message": f"Refund {order}?", "tool": "refund", "args": {"order": order, "amount": 100}}


def truthy(order):
    return {"messages": [AIMessage(refund(order, 100) if interrupt(question(order)) else "Done.")]}


def hurried(order):
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    return {"messages": [AIMessage(refund(order, 100) if interrupt({"expiresAt": soon}) else "Done.")]}


def checked(order):
    answer = interrupt(question(order))
    if answer.get("approved"):
        return {"messages": [AIMessage(refund(**answer.get("editedArgs", question(order)["args"])))]}
    return {"messages": [AIMessage("Done.")]}


def inbox_request(order, **switches):
    config = dict.fromkeys(["allow_accept", "allow_edit", "allow_respond", "allow_ignore"], True) | switches
    action = {"action": "refund", "args": {"order": order, "amount": 100}}
    request = {"action_request": action, "config": config, "description": "Send this refund?"}
    return request | config if switches else request


def agent_inbox(order, **switches):
    [response] = interrupt([inbox_request(order, **switches)])
    if response["type"] == "accept":
        return {"messages": [AIMessage(refund(order, 100))]}
    if response["type"] == "edit":
        return {"messages": [AIMessage(refund(**response["args"]["args"]))]}
    return {"messages": [AIMessage(response["args"] if response["type"] == "response" else "Ignored.")]}


def how_many(order):
    return {"messages": [AIMessage(refund(order, 2 * interrupt("How many items?")))]}


def asking_tool(approves):
    """A tool that interrupts from inside. The calls of a turn take turns at being the first to ask."""
    attempts = {}

    def gated(order: str, amount: int) -> str:
        attempts[order] = attempts.get(order, 0) + 1
        time.sleep(0.1 * ((attempts[order] + int(order[1:])) % 2))
        return refund(order, amount) if approves(order) else "kept"

    return StructuredTool.from_function(gated, name="refund", description="Refund.")


def tool_node_graph(approves):
    """All the calls of a turn in one task, as most hand-built graphs run them."""
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [ScriptedChat().invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([asking_tool(approves), lookup]))
    return graph.add_edge(START, "model").add_edge("model", "tools")


def with_tool_node(approves):
    return tool_node_graph(approves).compile(checkpointer=InMemorySaver())


def with_tool_node_in_subgraph():
    graph = StateGraph(MessagesState).add_node("clerk", tool_node_graph(asks_plainly).compile())
    return graph.add_edge(START, "clerk").compile(checkpointer=InMemorySaver())


def asks_plainly(order):
    return interrupt(question(order))


GRAPHS = {
    "inbox": lambda: with_nodes(agent_inbox),
    "inbox-strict": lambda: with_nodes(
        lambda order: agent_inbox(order, allow_edit=False, allow_ignore=False)
    ),
    "how-many": lambda: with_nodes(how_many),
    "tool-node": lambda: with_tool_node(asks_plainly),
    "tool-node-subgraph": with_tool_node_in_subgraph,
    "tool-node-text": lambda: with_tool_node(lambda order: interrupt(f"Refund {order}?")),
    "tool-node-inbox": lambda: with_tool_node(
        lambda order: interrupt([inbox_request(order)])[0]["type"] == "accept"
    ),
    "own-tasks": lambda: create_agent(
        ScriptedChat(), [asking_tool(asks_plainly), lookup], checkpointer=InMemorySaver()
    ),
    "batched": lambda: with_middleware("batched"),
    "per-call": lambda: with_middleware("per_call"),
    "batched-no-edit": lambda: with_middleware("batched", {"allowed_decisions": ["approve", "reject"]}),
    "per-call-no-edit": lambda: with_middleware("per_call", {"allowed_decisions": ["approve", "reject"]}),
    "batched-no-reject": lambda: with_middleware("batched", {"allowed_decisions": ["approve", "respond"]}),
    "truthy": lambda: with_nodes(truthy),
    "hurried": lambda: with_nodes(hurried),
    "checked": lambda: with_nodes(checked),
}
FORMS = {"": {"emit_interrupt_outcome": True}, "-older": {}, "-no-ids": {"emit_raw_events": False}}
for name, build in GRAPHS.items():
    for form, options in FORMS.items():
        add_langgraph_fastapi_endpoint(
            app, LangGraphAgent(name=name, graph=build(), **options), f"/{name}{form}"
        )


async def scripted_stream(messages, info):
    last = messages[-1].parts[-1]
    if last.part_kind != "user-prompt":
        yield "Done."
        return
    for index, (call_id, arguments) in enumerate(calls_for(last.content)):
        yield {index: DeltaToolCall("refund", arguments, tool_call_id=call_id)}


agent = Agent(FunctionModel(stream_function=scripted_stream), output_type=[str, DeferredToolRequests])
agent.tool_plain(requires_approval=True)(refund)


@app.post("/pydantic-ai")
async def run_pydantic_ai(request: Request):
    return await AGUIAdapter.dispatch_request(request, agent=agent)


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
