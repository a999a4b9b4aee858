"""What every adapter needs: a run, a gate that sub-agents inherit, and a rule for errors."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import wraps
from typing import Any, TypeVar

from sayso_client.client import AsyncSayso
from sayso_client.encoding import Json, as_text, logger
from sayso_client.errors import AlreadyStarted, Denied, Refused, SaysoError
from sayso_client.permissions import Permission, running_permission
from sayso_client.runs import BaseRun, current_run

T = TypeVar("T")

_TYPO_SIMILARITY = 0.75  # Two swapped letters in a name of four.


@dataclass(frozen=True)
class ToolGate:
    """The tools that always ask. Any other tool asks if the framework marks it, or if a rule says so."""

    names: Collection[str] = ()
    risk: str | None = None
    expires_in: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.names, str):
            raise TypeError(f"gate takes several names, such as {{{self.names!r}}}, not one string.")
        object.__setattr__(self, "names", frozenset(self.names))
        for name in self.names:
            if not isinstance(name, str):
                raise TypeError(f"gate takes the names of tools, as strings, not {name!r}.")

    def under(self, parent: "ToolGate | None") -> "ToolGate":
        """A sub-agent's gate, which holds whatever its parent's does."""
        if parent is None:
            return self
        names = {*self.names, *parent.names}
        return ToolGate(names, self.risk or parent.risk, self.expires_in or parent.expires_in)

    def permission(
        self, run: BaseRun, name: str, arguments: Json, *, is_marked: bool = False, **options: Any
    ) -> Permission:
        gated = is_marked or name in self.names
        if not gated and (typo := self._misspelling_of(name, run)):
            gated = True
            options["message"] = f"The agent's gate names '{typo}', which may be a misspelling of '{name}'."
            logger.warning("%s Sayso asks about the call.", options["message"])
        return run.permission(
            name, arguments, gated=gated, risk=self.risk, expires_in=self.expires_in, **options
        )

    def _misspelling_of(self, name: str, run: BaseRun) -> str | None:
        """An unknown name cannot be refused outright, because it may be that of a sub-agent's tool."""
        for unknown in sorted(set(self.names) - run.transcript.tool_names):
            shorter, longer = sorted((unknown.casefold(), name.casefold()), key=len)
            if shorter in longer or SequenceMatcher(None, shorter, longer).ratio() >= _TYPO_SIMILARITY:
                return unknown
        return None


def is_for_model(error: SaysoError) -> bool:
    """A model can act on a denial or on its own bad arguments, but not on an abort, outage or wrong token."""
    is_about_arguments = isinstance(error, Refused) and error.message.startswith("arguments")
    return isinstance(error, Denied | AlreadyStarted) or is_about_arguments


def text_for_model(error: SaysoError) -> str:
    """Why a call did not run. An error that is not for the model is raised."""
    if is_for_model(error):
        return str(error)
    raise error


def with_note(permission: Permission, result: Any) -> Any:
    """The result unchanged, unless the reviewer edited the call or said something."""
    for permit in permission.inner_permits:
        if permit.latest and permit.decision.note and permit.decision.note not in as_text(result):
            result = permit.decision.explain(result)
    return permission.explain(result) if permission.decision and permission.decision.note else result


@asynccontextmanager
async def current_or_own_run(agent: str, input: Any = None, **options: Any) -> AsyncIterator[BaseRun]:
    if run := current_run.get():
        yield run
    else:
        async with AsyncSayso().run(agent, input, **options) as own:
            yield own


@contextmanager
def holding(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextmanager
def running_tool(permission: Permission) -> Iterator[None]:
    """An agent that starts in here is a sub-agent, and its blocks nest under the tool's."""
    with holding(running_permission, permission), permission.block.nesting():
        yield


def is_sub_agent(run: BaseRun) -> bool:
    permission = running_permission.get()
    return permission is not None and permission.run is run


def intercept(owner: Any, name: str, interceptor: Callable[..., Any]) -> None:
    """Route a framework's method through `interceptor(original, ...)`.

    No framework here passes its hooks on to an agent that a tool starts, so only this reaches sub-agents.
    Outside an adapter's run, every interceptor just calls the original.
    """
    original = getattr(owner, name)

    @wraps(original)
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        return interceptor(original, *args, **kwargs)

    setattr(owner, name, intercepted)
