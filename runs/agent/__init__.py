"""The public API for agent files. It needs no Django setup, so tools can be unit-tested."""

from runs.agent.agents import Agent, Budget, Context, Step
from runs.agent.context import ToolContext
from runs.agent.team import Task, Team
from runs.agent.tools import ToolResult, tool
from runs.agent.workspace import Workspace

__all__ = [
    "Agent",
    "Budget",
    "Context",
    "Step",
    "Task",
    "Team",
    "ToolContext",
    "ToolResult",
    "Workspace",
    "tool",
]
