"""What an agent file imports. None of it needs Django to be set up, so tools can be tested by themselves."""

from runs.agent.agents import Agent, Budget, Context, Step
from runs.agent.context import ToolContext
from runs.agent.team import Task, Team
from runs.agent.tools import ToolResult, tool

__all__ = ["Agent", "Budget", "Context", "Step", "Task", "Team", "ToolContext", "ToolResult", "tool"]
