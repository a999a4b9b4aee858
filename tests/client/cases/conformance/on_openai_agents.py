from agents import Agent, OpenAIChatCompletionsModel, function_tool
from openai import AsyncOpenAI
from shop import HELPER_PROMPT, PROMPT, close, look_up, refund, serve, wipe

from sayso_client.adapters.openai_agents import run_agent


async def is_large(context, arguments, call_id):
    return arguments["amount"] > 100


async def work(task):
    model = OpenAIChatCompletionsModel("scripted", AsyncOpenAI())
    helper = Agent(name="helper", instructions=HELPER_PROMPT, model=model, tools=[function_tool(wipe)])
    tools = [
        function_tool(refund, needs_approval=is_large),
        function_tool(look_up),
        function_tool(close),
        helper.as_tool("delegate", "Hand a task to the helper."),
    ]
    await run_agent(Agent(name="billing", instructions=PROMPT, model=model, tools=tools), task, gate={"wipe"})


serve(work)
