from agents.base import AgentConfig, BaseAgent
from harness.llm.openai import OpenAILLM
from harness.runtime import AgentRegistry, AgentRuntime, BudgetGuard, GuardrailConfig, ToolRegistry, Tracer
from memory.manager import MemoryManager
from memory.stores import InMemoryEpisodicStore, InMemorySemanticStore
from shop import HELPER_PROMPT, PROMPT, close, look_up, refund, serve, wipe
from tools.builtin.subagent import SubAgentTool

from sayso_client.adapters.harness import Trajectories, report, steering


class Tool:
    def __init__(self, function):
        self.name, self.function = function.__name__, function

    async def execute(self, **arguments):
        return self.function(**arguments)


async def work(task):
    llm = OpenAILLM(model="scripted")
    memory = MemoryManager(InMemorySemanticStore(), InMemoryEpisodicStore(), llm)
    config = AgentConfig("helper", "Helps", HELPER_PROMPT, ["wipe"])
    helper = BaseAgent(config, {"wipe": Tool(wipe)}, memory, Tracer(), BudgetGuard(GuardrailConfig()), llm)
    tools = ToolRegistry().register(SubAgentTool(helper, name="delegate"))
    for function in (refund, look_up, close):
        tools.register(Tool(function))
    names = ["refund", "look_up", "close", "delegate"]
    agents = AgentRegistry().register(
        AgentConfig("billing", "Refunds", PROMPT, names, hitl_tools=["refund", "wipe"])
    )
    runtime = AgentRuntime(
        agents, tools, memory, llm, steering_source_factory=steering, annotation_store=Trajectories()
    )
    async for _ in report(runtime.run_agent_stream("billing", task), agent="billing"):
        pass


serve(work)
