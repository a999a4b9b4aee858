"""`@tool`: a function with its description for the model and its execution options."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, overload

from runs.agent.arguments import Parameters, Signature
from runs.protocol import strict_json
from runs.protocol.strict_json import Json

RiskLevel = Literal["low", "medium", "high", "critical"]

_PURPOSE = {
    "type": "string",
    "description": "One line for the person who reviews this call: why it is needed.",
}


@dataclass(frozen=True)
class ToolResult:
    """`output` is for people. The model reads `truncated_output` in its place, if there is one."""

    output: Any
    truncated_output: str | None = None
    is_error: bool = False


def check_number(what: str, value: Any, *, above: float = -math.inf, at_most: float = math.inf) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if not is_number or value < 0 or not above < value <= at_most:
        lowest = "from 0" if above < 0 else f"above {above:g}"
        highest = "" if at_most == math.inf else f" and at most {at_most:g}"
        raise ValueError(f"{what} must be a number {lowest}{highest}, not {value!r}.")


@dataclass(eq=False, kw_only=True)
class Tool:
    """A tool of the kind `function` runs in a thread. The scheduler itself handles the other kinds."""

    name: str
    description: str
    parameters: Parameters
    function: Callable[..., Any] = field(default=dict, repr=False)
    kind: Literal["function", "question", "delegate", "client"] = "function"

    requires_permission: bool = False
    permission_message: str | None = None
    risk: RiskLevel | None = None
    idempotent: bool = False
    timeout: float | None = None
    max_retries: int = 0
    retry_delay: float = 1.0
    retry_backoff: float = 2.0
    display_name: str | None = None
    stream_arguments: bool = False
    require_purpose: bool = False
    max_output: int = 20_000

    def __post_init__(self) -> None:
        who = f"Tool '{self.name}':"
        if self.risk not in (None, "low", "medium", "high", "critical"):
            raise ValueError(f"{who} risk must be low, medium, high or critical, not {self.risk!r}.")
        if self.timeout is not None:
            check_number(f"{who} timeout", self.timeout, above=0)
        check_number(f"{who} max_retries", self.max_retries, at_most=100)
        check_number(f"{who} retry_delay", self.retry_delay)
        check_number(f"{who} retry_backoff", self.retry_backoff, above=0, at_most=100)
        check_number(f"{who} max_output", self.max_output, above=0)
        if self.max_retries and not self.idempotent:
            raise ValueError(
                f"{who} max_retries requires idempotent=True, because a call that failed may have acted."
            )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def schema(self) -> Json:
        return self.parameters.schema

    @cached_property
    def takes_secrets(self) -> bool:
        schema = strict_json.dumps(self.schema)
        return '"writeOnly":true' in schema or '"format":"password"' in schema

    @property
    def adds_purpose(self) -> bool:
        """Whether the model gives a `purpose` that the function does not take."""
        return self.require_purpose and "purpose" not in self.schema.get("properties", {})

    @property
    def definition(self) -> Json:
        schema = self.schema
        if self.adds_purpose:
            schema = schema | {
                "properties": {"purpose": _PURPOSE} | schema["properties"],
                "required": ["purpose", *schema.get("required", [])],
            }
        function = {"name": self.name, "description": self.description, "parameters": schema}
        return {"type": "function", "function": function}


@overload
def tool(function: Callable[..., Any], /, **options: Any) -> Tool: ...
@overload
def tool(**options: Any) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a plain or `async` function a tool. `options` are the fields of `Tool`."""
    if function is None:
        return partial(tool, **options)
    if not callable(function):
        raise TypeError(f"A tool must be a function, not {function!r}. Give @tool's options by name.")
    name = options.setdefault("name", getattr(function, "__name__", ""))
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ValueError(f"A tool's name is up to 64 letters, digits, _ and -, not {name!r}. Give it name=.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"Tool '{name}' must return its result, not yield it. ToolContext shows progress.")
    try:
        parameters = Signature(function)
    except Exception as error:
        cause = str(error).splitlines()[0]
        raise TypeError(f"Tool '{name}' cannot be described to a model: {cause}") from None
    options.setdefault("description", inspect.getdoc(function) or "")
    return Tool(function=function, parameters=parameters, **options)


def as_tools(functions: Iterable[Callable[..., Any]]) -> list[Tool]:
    return [each if isinstance(each, Tool) else tool(each) for each in functions]
