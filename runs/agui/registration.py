"""Registering agents that run on AG-UI servers."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from django.db import transaction

from runs.actions.audit import audit
from runs.encryption import seal
from runs.models import Caller, Driver, Project
from runs.models.access import ADMINS
from runs.models.invocations import UNFINISHED
from runs.models.remote import Dialect, RemoteAgent
from runs.protocol import strict_json
from runs.protocol.addresses import check_address
from runs.protocol.chat import check_tools
from runs.protocol.errors import Conflict, Invalid

DEFAULT_TIMEOUT, LONGEST_TIMEOUT = 120.0, 3600.0
MODEL_INPUT_CHARACTERS = 1_000_000
_OWN_HEADERS = {
    "accept",
    "accept-encoding",
    "connection",
    "content-length",
    "content-type",
    "transfer-encoding",
}


@dataclass(frozen=True)
class ModelInput:
    """The prompt and tools of the agent's model, as an admin declares them. `tools=None` means unknown."""

    system_prompt: str = ""
    tools: Any = None


@transaction.atomic
def register(
    name: str,
    url: str,
    *,
    by: Caller,
    dialect: str = Dialect.AUTO,
    headers: dict[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    model_input: ModelInput | None = None,
) -> RemoteAgent:
    by.require(ADMINS, "register an agent")
    if not re.fullmatch(r"\w[\w .-]*(?<! )", strict_json.check_name(name, "name")):
        raise Invalid("may hold only letters, digits, spaces, dots, hyphens and underscores", field="name")
    # Lock the project, so that a concurrent registration of the same name gets a clear error.
    project = Project.objects.select_for_update(no_key=True).get(pk=by.project.pk)
    if project.remote_agents.filter(name=name).exists():
        raise Conflict(f"an agent named '{name}' is already registered", field="name")
    agent = RemoteAgent(project=project, name=name)
    _store(agent, url, dialect, headers or {}, timeout, model_input)
    audit("agent.registered", name, by=by, **_audit_details(agent))
    return agent


@transaction.atomic
def change(
    agent: RemoteAgent,
    url: str,
    *,
    by: Caller,
    dialect: str,
    headers: dict[str, str] | None,
    timeout: float,
    model_input: ModelInput | None = None,
) -> RemoteAgent:
    """If `headers` or `model_input` is None, the stored value is kept."""
    by.require(ADMINS, "change an agent")
    _check_url(url)
    # Otherwise anyone who may change the address could have the headers sent to a server of their own.
    if headers is None and agent.header_names and urlsplit(url)[:2] != urlsplit(agent.url)[:2]:
        raise Invalid("stored headers are not sent to another server; enter them again", field="headers")
    _store(agent, url, dialect, headers, timeout, model_input)
    audit("agent.changed", agent.name, by=by, **_audit_details(agent))
    return agent


@transaction.atomic
def remove(agent: RemoteAgent, *, by: Caller) -> None:
    by.require(ADMINS, "remove an agent")
    runs = agent.project.invocations.filter(agent=agent.name, driver=Driver.AGUI, state__in=UNFINISHED)
    if run := runs.first():
        raise Conflict(f"The run {run.id} of {agent.name} is still {run.state}. Finish or abort it first.")
    audit("agent.removed", agent.name, by=by, **_audit_details(agent))
    agent.delete()


def _store(
    agent: RemoteAgent,
    url: str,
    dialect: str,
    headers: dict[str, str] | None,
    timeout: float,
    model_input: ModelInput | None,
) -> None:
    _check_url(url)
    if dialect not in Dialect.values:
        raise Invalid(f"must be one of {', '.join(Dialect.values)}", field="dialect")
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise Invalid(f"must be above 0 and at most {LONGEST_TIMEOUT:.0f} seconds", field="timeout")
    if headers is not None:
        _check_headers(headers)
        agent.header_names, agent.sealed_headers = list(headers), seal(headers)
    if model_input is not None:
        _check_model_input(model_input)
        agent.system_prompt, agent.tools = model_input.system_prompt, model_input.tools
    agent.url, agent.dialect, agent.timeout = url, dialect, timeout
    agent.save()


def _check_model_input(given: ModelInput) -> None:
    if given.tools is None:
        if given.system_prompt:
            raise Invalid("are needed with a system prompt; give [] if the agent has none", field="tools")
        return
    if not isinstance(given.tools, list):
        raise Invalid("must be a JSON list of tools", field="tools")
    strict_json.check_json(given.tools, "tools")
    for field, text in (("system_prompt", given.system_prompt), ("tools", strict_json.dumps(given.tools))):
        if len(text) > MODEL_INPUT_CHARACTERS:
            raise Invalid(f"is longer than {MODEL_INPUT_CHARACTERS:,} characters", field=field)
    for position, tool in enumerate(given.tools):
        if not isinstance(tool, dict) or "function" not in tool:
            form = '{"type": "function", "function": {"name", "description", "parameters"}}'
            raise Invalid(f"must have OpenAI's chat form: {form}", field=f"tools[{position}]")
    check_tools(given.tools)


def _check_url(url: str) -> None:
    example = "https://agents.example.com/billing"
    check_address(url, field="url", example=example, credentials_go_in="a header")


def _check_headers(headers: dict[str, str]) -> None:
    if sum(len(name) + len(value) for name, value in headers.items()) > 16_384:
        raise Invalid("are longer than 16 KiB in all", field="headers")
    for position, (name, value) in enumerate(headers.items(), 1):
        # Errors never quote the name or value: a malformed name is often a pasted credential.
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise Invalid(f"the name of header {position} is not valid in HTTP", field="headers")
        if name.lower() in _OWN_HEADERS:
            raise Invalid("is set by Sayso itself", field=f"headers.{name}")
        if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
            raise Invalid(
                "must be one line of ASCII text, with no space at its ends", field=f"headers.{name}"
            )


def _audit_details(agent: RemoteAgent) -> strict_json.Json:
    details = {"host": urlsplit(agent.url).netloc, "dialect": agent.dialect, "headers": agent.header_names}
    if agent.tools is not None:
        details["tools"] = [tool["function"]["name"] for tool in agent.tools]
    return details
