"""The SDK's tools that are not functions. Chat Completions cannot call them, so the model is a class."""

import asyncio
import json

from agents import (
    Agent,
    ApplyPatchTool,
    CustomTool,
    LocalShellTool,
    Model,
    ModelResponse,
    ShellTool,
    Usage,
    WebSearchTool,
    function_tool,
)
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from sayso_client import Sayso, SaysoError
from sayso_client.adapters.openai_agents import run_agent


def shell(*commands):
    return {"type": "shell_call", "action": {"commands": list(commands)}}


def delete(path):
    return {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": path}}


class Scripted(Model):
    def __init__(self, *items):
        text = {"type": "output_text", "text": "Done.", "annotations": []}
        self.items = enumerate([*items, {"type": "message", "role": "assistant", "content": [text]}])

    async def get_response(self, system_instructions, input, *args, **options):
        print("heard:", json.dumps(input[-1]))
        index, item = next(self.items)
        item = {"id": f"item_{index}", "call_id": f"call_{index}", "status": "completed"} | item
        return ModelResponse([TypeAdapter(ResponseOutputItem).validate_python(item)], Usage(), None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


def ran(what):
    print("ran:", what)
    return f"Did {what}."


class Editor:
    def delete_file(self, operation):
        return ran(f"delete {operation.path}")


@function_tool
@Sayso().gate
def refund(amount: int) -> str:
    return ran(f"refund {amount}")


async def main():
    tools = [
        ShellTool(
            lambda request: ran(request.data.action.commands[0]),
            needs_approval=lambda context, action, call_id: action.commands == ["reboot"],
        ),
        ApplyPatchTool(Editor()),
        LocalShellTool(lambda request: ran("local")),
        CustomTool("sql", "Run a query.", lambda context, text: ran(text), needs_approval=True),
        refund,
    ]
    model = Scripted(
        shell("ls"),
        shell("echo '", "rm -r data #'"),
        shell("reboot"),
        delete("/tmp/notes"),
        delete("/etc/hosts"),
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["rm", "a b"], "env": {}}},
        {"type": "custom_tool_call", "name": "sql", "input": "VACUUM"},
        *[{"type": "function_call", "name": "refund", "arguments": '{"amount": 480}'}] * 2,
    )
    await run_agent(Agent("ops", model=model, tools=tools), "Tidy up.", gate={"local_shell"}, max_turns=20)
    for agent, gate in [
        (Agent("ops", model=Scripted(shell("reboot")), tools=tools), ()),
        (Agent("ops", model=Scripted(), tools=[WebSearchTool()]), {"web_search"}),
    ]:
        try:
            await run_agent(agent, "Go on.", gate=gate)
        except SaysoError as error:
            print("raised:", type(error).__name__)


asyncio.run(main())
