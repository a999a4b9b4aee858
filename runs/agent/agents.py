"""The declaration of a hosted agent."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from runs.agent.tools import Tool, as_tools, check_number
from runs.agent.workspace import TOOL_NAMES, Workspace
from runs.protocol import limits, strict_json
from runs.protocol.strict_json import Json


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What a run and its sub-agents may spend before a person is asked. `None` is no limit."""

    steps: int | None = 100
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        for name, amount in self.amounts.items():
            check_number(f"A budget's {name}", amount, above=0)

    @property
    def amounts(self) -> dict[str, float]:
        return {name: amount for name, amount in vars(self).items() if amount is not None}


@dataclass(frozen=True, kw_only=True)
class Step:
    """The upcoming step, as a context provider receives it."""

    number: int
    run_id: str
    session_id: str
    project: str
    agent: str
    input: str | None
    vars: Json
    messages: list[Json]


@dataclass(frozen=True)
class Context:
    """What a context provider adds to one step."""

    system: str = ""
    tools: Sequence[Callable[..., Any]] = ()


@dataclass(eq=False)
class Agent:
    name: str
    instructions: str = ""
    tools: Sequence[Callable[..., Any]] = ()
    _: KW_ONLY
    description: str = ""
    model: str | None = None
    api: Literal["chat", "responses"] | None = None
    base_url: str | None = None
    api_key_env: str = "OPENAI_API_KEY"
    sampling: Mapping[str, Any] = field(default_factory=dict)
    context: Sequence[Callable[[Step], Any]] = ()
    context_tokens: int = 128_000
    budget: Budget = Budget()
    sub_agents: Sequence["Agent | str"] = ()
    max_parallel: int = 4
    workspace: Workspace | None = None
    memory: bool = False
    ask_user: bool = True
    confirm: bool = True

    def __post_init__(self) -> None:
        strict_json.check_name(self.name, "An agent's name")
        who = f"Agent '{self.name}':"
        for option, kind in (("instructions", str), ("sampling", Mapping), ("budget", Budget)):
            if not isinstance(getattr(self, option), kind):
                raise TypeError(f"{who} {option} must be a {kind.__name__}.")
        for option in ("tools", "context", "sub_agents"):
            if not isinstance(getattr(self, option), list | tuple):
                raise TypeError(f"{who} {option} must be a list.")
        if not isinstance(self.workspace, Workspace | None):
            raise TypeError(f'{who} workspace must be a Workspace, such as Workspace("path/to/project").')
        if self.api not in (None, "chat", "responses"):
            raise ValueError(f"{who} api must be 'chat' or 'responses', not {self.api!r}.")
        if not all(map(callable, self.context)):
            raise TypeError(f"{who} each context provider must be a function.")
        if not all(isinstance(each, Agent | str) for each in self.sub_agents):
            raise TypeError(f"{who} each sub-agent must be an Agent or an agent's name.")
        check_number(f"{who} context_tokens", self.context_tokens, above=0)
        check_number(f"{who} max_parallel", self.max_parallel, above=0, at_most=limits.DELEGATED_RUNS)
        tools = as_tools(self.tools)
        names = Counter([each.name for each in tools] + ["delegate"] * bool(self.sub_agents))
        names.update(TOOL_NAMES if self.workspace else ())
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"{who} two tools are named '{twice[0]}'. Rename one.")
        self.own_tools: dict[str, Tool] = {each.name: each for each in tools}

    @property
    def sub_agent_names(self) -> list[str]:
        return [each if isinstance(each, str) else each.name for each in self.sub_agents]
