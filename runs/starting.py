"""Starting an agent by its name, whoever runs it."""

from typing import Any

from runs.actions.runs import start_run
from runs.agui import registration
from runs.hosted import registry
from runs.models import Caller, Driver, Invocation, Project
from runs.models.access import ADMINS, REPORTERS
from runs.models.remote import RemoteAgent
from runs.protocol.errors import Conflict, Invalid


def startable(project: Project) -> dict[str, Driver]:
    """The driver of each agent that can be started. A hosted agent hides a remote one of the same name."""
    remote = project.remote_agents.order_by("name").values_list("name", flat=True)
    return dict.fromkeys(remote, Driver.AGUI) | dict.fromkeys(registry.load(), Driver.HOSTED)


def start_agent(name: str, *, by: Caller, **fields: Any) -> Invocation:
    """`fields` are those of `start_run`."""
    drivers = startable(by.project)
    if name not in drivers:
        known = ", ".join(sorted(drivers)) or "none; set SAYSO_AGENTS, or register a remote agent"
        raise Invalid(f"there is no agent named '{name}'. Known agents: {known}", field="agent")
    return start_run(name, drivers[name], by=by, **fields)


def check_outside_name(name: str, *, by: Caller) -> None:
    """Rules and reviewers know an agent by its name, so an outside agent may not use one that Sayso runs."""
    by.require(REPORTERS, "act as an outside agent")
    if registry.find(name) or by.project.remote_agents.filter(name=name).exists():
        cause = f"'{name}' is the name of a hosted or remote agent, so an outside agent needs another"
        raise Conflict(cause, field="agent", code="name_taken")


def register_remote(name: str, url: str, *, by: Caller, **options: Any) -> RemoteAgent:
    """`options` are those of `registration.register`."""
    by.require(ADMINS, "register an agent")
    if name in registry.load():
        raise Conflict(f"a hosted agent is already named '{name}'", field="name")
    return registration.register(name, url, by=by, **options)
