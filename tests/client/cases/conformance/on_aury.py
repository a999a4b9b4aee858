import os

from aury.agents.backends.subagent import AgentConfig as SubAgent
from aury.agents.core.base import AgentConfig
from aury.agents.llm.adapter import ModelClientProvider
from aury.agents.react import ReactAgent
from aury.agents.tool import tool
from shop import HELPER_PROMPT, PROMPT, close, look_up, refund, serve, wipe

from sayso_client.adapters.aury import SaysoMiddleware, report


async def work(task):
    llm = ModelClientProvider("openai", "scripted", base_url=os.environ["OPENAI_BASE_URL"])
    helper = ReactAgent.create(llm=llm, tools=[tool(wipe)], config=AgentConfig(system_prompt=HELPER_PROMPT))
    agent = ReactAgent.create(
        llm=llm,
        tools=[tool(refund), tool(look_up), tool(close)],
        config=AgentConfig(system_prompt=PROMPT),
        subagents=[SubAgent(key="helper", agent=helper, description="Helps")],
        middlewares=[SaysoMiddleware(gate={"refund", "wipe"})],
    )
    async for _ in report(agent.run(task), agent="billing"):
        pass


serve(work)
