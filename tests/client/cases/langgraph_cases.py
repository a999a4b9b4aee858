import pickle
import signal
import sys
from pathlib import Path
from typing import TypedDict

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

from sayso_client.adapters.langchain import SaysoMiddleware, invoke

CONFIG = {"configurable": {"thread_id": "thread-42"}}


class FileSaver(InMemorySaver):
    """Outlives its process, as a database would."""

    path = Path("checkpoints.pickle")

    def __init__(self):
        super().__init__()
        for arguments in pickle.loads(self.path.read_bytes()) if self.path.exists() else ():
            self.put(*arguments)

    def put(self, config, *rest):
        kept = ("thread_id", "checkpoint_ns", "checkpoint_id")
        config = {"configurable": {name: config["configurable"].get(name) for name in kept}}
        self.saved = [*getattr(self, "saved", ()), (config, *rest)]
        Path("new.pickle").write_bytes(pickle.dumps(self.saved))
        Path("new.pickle").replace(self.path)
        return super().put(config, *rest)


def refund(order_id: str, amount: float) -> str:
    """Refund part of an order."""
    print(f"Refunding {amount:.2f} on {order_id}")
    return "Refunded."


def restart():
    is_restart = FileSaver.path.exists()
    middleware = [SaysoMiddleware(gate={"refund"})]
    agent = create_agent("openai:scripted", [refund], middleware=middleware, checkpointer=FileSaver())
    task = {"messages": [("user", "Refund A-1.")]}
    if is_restart and sys.argv[2] == "same-input":
        invoke(agent, task, CONFIG)
    else:
        agent.invoke(None if is_restart else task, CONFIG, durability="sync")


def without_a_checkpointer():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    agent = create_agent("openai:scripted", [refund], middleware=[SaysoMiddleware(gate={"refund"})])
    agent.invoke({"messages": [("user", "Refund both.")]})


class State(TypedDict):
    order_id: str


def shapes():
    def node(state):
        switches = dict.fromkeys(("allow_accept", "allow_edit", "allow_ignore", "allow_respond"), True)
        inbox = [{"action_request": {"action": "refund", "args": {"amount": 480}}, "config": switches}]
        answers = [interrupt(inbox), interrupt(inbox), interrupt("Go on?"), interrupt("Go on?")]
        answers.append(interrupt({"question": "Which region?"}))
        print(answers)

    graph = StateGraph(State).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    invoke(graph, {"order_id": "A-1"}, CONFIG)


globals()[sys.argv[1]]()
