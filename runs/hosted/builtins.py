"""The built-in tools."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field

from runs.agent.arguments import Parameters
from runs.agent.tools import RiskLevel, Tool, tool
from runs.protocol.strict_json import Json

NonBlankText = Annotated[str, Field(pattern=r"\S")]


@tool(kind="question")
def ask_user(question: NonBlankText, options: list[str] | None = None, context: str | None = None) -> Json:
    """Ask a person a question and wait for the answer. Give options if there are only a few good answers."""
    return {"message": question, "options": options, "context": context}


@tool(kind="question")
def confirm(action: NonBlankText, details: str | None = None, risk_level: RiskLevel | None = None) -> Json:
    """Ask a person to approve an action before you take it, and wait for the decision."""
    return {"action": action, "details": details, "risk_level": risk_level}


@cache
def delegate_to(descriptions: tuple[tuple[str, str], ...]) -> Tool:
    """The `delegate` tool for sub-agents, each given as its name and description."""

    def delegate(agent: str, task: NonBlankText) -> None: ...

    names: Any = tuple(name for name, _ in descriptions)
    delegate.__annotations__["agent"] = Literal[names]
    lines = "\n".join(f"- {name}: {text}" if text else f"- {name}" for name, text in descriptions)
    description = (
        "Hand a task to another agent and get its result. It sees nothing but the task, so include all that "
        f"it needs. Several calls in one turn run side by side. The agents are:\n{lines}"
    )
    return tool(delegate, kind="delegate", description=description)


def client_tool(definition: Json) -> Tool:
    """A tool that an AG-UI client declared, and runs itself."""
    function = definition["function"]
    return Tool(
        name=function["name"],
        description=function.get("description") or "",
        parameters=Parameters(function.get("parameters") or {"type": "object", "properties": {}}),
        kind="client",
    )
