import sys

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver
from shop import HELPER_PROMPT, PROMPT, close, look_up, refund, serve, wipe

from sayso_client.adapters.langchain import SaysoMiddleware, ainvoke, invoke

MODEL = "openai:scripted"
helper = create_agent(MODEL, [wipe], system_prompt=HELPER_PROMPT)


def delegate(task: str) -> str:
    """Hand a task to the helper."""
    return helper.invoke({"messages": [("user", task)]})["messages"][-1].text


def agent_with(middleware):
    tools = [refund, look_up, close, delegate]
    return create_agent(
        MODEL,
        tools,
        name="billing",
        system_prompt=PROMPT,
        middleware=[middleware],
        checkpointer=InMemorySaver(),
    )


def given(task):
    return {"messages": [("user", task)]}, {"configurable": {"thread_id": task}}


def middleware(task):
    agent_with(SaysoMiddleware(gate={"refund", "wipe"})).invoke(*given(task))


async def middleware_async(task):
    async for _ in agent_with(SaysoMiddleware(gate={"refund", "wipe"})).astream(
        *given(task), stream_mode="messages"
    ):
        pass


def batched(task):
    invoke(agent_with(HumanInTheLoopMiddleware({"refund": True})), *given(task), gate={"wipe"})


async def per_call_async(task):
    agent = agent_with(HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call"))
    await ainvoke(agent, *given(task), gate={"wipe"})


serve(globals()[sys.argv[1]])
