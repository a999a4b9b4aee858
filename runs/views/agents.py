"""The settings of remote AG-UI agents."""

import json

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render

from runs.agui import registration
from runs.models.access import ADMINS
from runs.models.remote import Dialect, RemoteAgent
from runs.protocol.errors import Conflict, Invalid, Refused
from runs.protocol.strict_json import Json
from runs.starting import register_remote
from runs.views.confirmation import ask_first
from runs.views.pages import PageRequest, page

HOME = "/settings/agents/"


@page(ADMINS, methods=("GET", "POST"))
def agents(request: PageRequest) -> HttpResponse:
    error = None
    if request.method == "POST":
        try:
            name = request.POST.get("name", "").strip()
            agent = register_remote(name, by=request.caller, **_read_form(request.POST))
            messages.success(request, f"{agent.name} is registered. Start it from the list of runs.")
            return redirect(HOME)
        except (Invalid, Conflict) as refused:
            error = refused
    listed = request.caller.project.remote_agents.order_by("name")
    typed = request.POST or {"timeout": int(registration.DEFAULT_TIMEOUT)}
    return _show(request, "agents/list.html", error, agents=listed, typed=typed)


@page(ADMINS, model=RemoteAgent, methods=("GET", "POST"))
def change_agent(request: PageRequest, agent: RemoteAgent) -> HttpResponse:
    error = None
    if request.method == "POST":
        try:
            if "remove" in request.POST:
                effects = [
                    "Its address and headers are deleted, so it can no longer run.",
                    "Its runs are kept.",
                ]
                ask_first(
                    request, f"Remove {agent.name}?", effects, button="Remove the agent", back=request.path
                )
                registration.remove(agent, by=request.caller)
                messages.success(request, f"{agent.name} was removed. Its runs are kept.")
            else:
                registration.change(agent, by=request.caller, **_read_form(request.POST))
                messages.success(request, f"{agent.name} was changed.")
            return redirect(HOME)
        except (Invalid, Conflict) as refused:
            error = refused
    stored = {"url": agent.url, "dialect": agent.dialect, "timeout": f"{agent.timeout:g}"}
    if agent.tools is not None:
        tools = json.dumps(agent.tools, indent=2, ensure_ascii=False)
        stored |= {"system_prompt": agent.system_prompt, "tools": tools}
    typed = request.POST if "url" in request.POST else stored
    return _show(request, "agents/change.html", error, agent=agent, typed=typed)


def _show(request: PageRequest, template: str, error: Refused | None, **context: object) -> HttpResponse:
    context |= {"dialects": Dialect.choices, "error": error}
    return render(request, template, context, status=error.status if error else 200)


def _read_form(form: QueryDict) -> Json:
    try:
        timeout = float(form.get("timeout") or registration.DEFAULT_TIMEOUT)
    except ValueError:
        raise Invalid("must be a number of seconds", field="timeout") from None
    headers = {}
    for number, line in enumerate(form.get("headers", "").splitlines(), 1):
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip()] = value.strip()
        elif line.strip():
            raise Invalid(f"line {number} must look like 'Name: value'", field="headers")
    return {
        "url": form.get("url", "").strip(),
        "dialect": form.get("dialect") or Dialect.AUTO,
        "headers": headers if headers or "forget_headers" in form else None,
        "timeout": timeout,
        "model_input": _read_model_input(form),
    }


def _read_model_input(form: QueryDict) -> registration.ModelInput:
    try:
        tools = json.loads(form.get("tools", "").strip() or "null")
    except (ValueError, RecursionError) as error:
        raise Invalid(f"is not valid JSON: {error}", field="tools") from None
    return registration.ModelInput(form.get("system_prompt", "").replace("\r\n", "\n"), tools)
