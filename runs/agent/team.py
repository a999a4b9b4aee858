"""The declaration of a team."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass

from runs.agent.agents import Agent
from runs.agent.tools import check_number
from runs.protocol.errors import Invalid
from runs.protocol.plans import HUMAN, check_plan

MOST_REPLANS = 10


@dataclass(frozen=True)
class Task:
    """One step of a fixed plan. With `agent="human"` it is a question to a person."""

    id: str
    task: str
    _: KW_ONLY
    agent: str
    depends_on: Sequence[str] = ()


@dataclass(eq=False, kw_only=True)
class Team(Agent):
    """Takes a goal and splits it among its `sub_agents`, by its model's plan or by a fixed one."""

    plan: Sequence[Task] | None = None
    approve_plan: bool = True
    max_replans: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        who = f"Team '{self.name}':"
        check_number(f"{who} max_replans", self.max_replans, at_most=MOST_REPLANS)
        if not self.sub_agents or HUMAN in self.sub_agent_names:
            raise ValueError(f"{who} it needs sub_agents, none of them named '{HUMAN}'.")
        if self.tools:
            raise ValueError(f"{who} a team only plans. Give the tools to its sub-agents.")
        if self.workspace:
            raise ValueError(f"{who} a team only plans. Give the workspace to its sub-agents.")
        if self.plan is None and not self.approve_plan:
            raise ValueError(
                f"{who} a model's plan is always approved; approve_plan=False needs a fixed plan."
            )
        if self.plan is not None and not all(isinstance(task, Task) for task in self.plan):
            raise TypeError(f"{who} plan must be a list of Task.")
        tasks = [asdict(task) for task in self.plan or ()]
        for task in tasks:
            if isinstance(task["depends_on"], tuple):
                task["depends_on"] = list(task["depends_on"])
        try:
            fixed = {"summary": self.description, "tasks": tasks}
            self.fixed_plan = None if self.plan is None else check_plan(fixed, self.sub_agent_names)
        except Invalid as error:
            raise ValueError(f"{who} {error}") from None
