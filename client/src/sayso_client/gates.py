"""A function that runs only once a person, or a rule, approves its arguments."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from typing import Any

from sayso_client.connection import Connection, Flow
from sayso_client.decisions import Decision
from sayso_client.encoding import Json, without_none
from sayso_client.parameters import Arguments, Parameters, UnusableEdit
from sayso_client.permissions import running_permission
from sayso_client.requests import Permit, keyed_id
from sayso_client.runs import current_run

RISKS = ("low", "medium", "high", "critical")


@dataclass(frozen=True, kw_only=True)
class Gate:
    connection: Connection
    name: str | None = None
    agent: str | None = None
    message: str | None = None
    risk: str | None = None
    key: Callable[..., object] | None = None
    wait: bool = True
    expires_in: float | None = None
    hide: Collection[str] = ()
    metadata: Json | None = None
    on_pending: Callable[[Decision], None] | None = None

    def __post_init__(self) -> None:
        if not self.wait and self.key is None:
            raise ValueError("wait=False needs a key, by which a later call finds the same request.")
        if self.risk not in (None, *RISKS):
            raise ValueError(f"risk must be one of {', '.join(RISKS)}, not {self.risk!r}.")

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("A generator cannot be gated: its work would come after its result was reported.")
        parameters = Parameters(function, self.hide)
        perform, aperform = self.connection.perform, self.connection.aperform

        @wraps(function)
        def gated(*args: Any, **kwargs: Any) -> Any:
            arguments = parameters.bind(args, kwargs)
            permit = perform(self._authorize(arguments))
            try:
                result = arguments.call()
            except BaseException as error:
                perform(permit.report_failure(error))
                raise
            perform(permit.report(result))
            return result

        @wraps(function)
        async def gated_async(*args: Any, **kwargs: Any) -> Any:
            arguments = parameters.bind(args, kwargs)
            permit = await aperform(self._authorize(arguments))
            try:
                result = await arguments.call()
            except BaseException as error:
                await aperform(permit.report_failure(error))
                raise
            await aperform(permit.report(result))
            return result

        return gated_async if inspect.iscoroutinefunction(function) else gated

    def _authorize(self, arguments: Arguments) -> Flow[Permit]:
        """Return once the approval is spent and `arguments` holds the approved values."""
        name = self.name or arguments.parameters.function.__name__
        shown = arguments.as_json()
        body = without_none(
            hitl_id=self.key and keyed_id(name, self.key(**arguments.by_name())),
            agent=self.agent,
            tool_name=name,
            arguments=shown,
            schema=arguments.parameters.schema,
            data=without_none(message=self.message, risk_level=self.risk),
            expires_in=self.expires_in,
            metadata=self.metadata,
        )
        run = current_run.get()
        if run and run.connection != self.connection:
            run = None
        call = run.transcript.claim(name, shown, arguments.given) if run else None
        permit = Permit(self.connection, run, body, call)
        permit.on_pending = self.on_pending
        if outer := running_permission.get():
            outer.inner_permits.append(permit)
        decision = yield from permit.obtain(wait=self.wait)
        try:
            arguments.adopt(decision.arguments or {})
        except UnusableEdit as error:
            yield from permit.withdraw(f"{name} cannot take the edited arguments ({error}).")
        yield from permit.spend(wait=self.wait, shown=arguments.as_json())
        return permit
