"""The settings of remote AG-UI agents."""

import json

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from runs.agui import registration
from runs.models.access import ADMINS
from runs.models.remote import Dialect, RemoteAgent
from runs.protocol.errors import Conflict, Invalid, Refused
from runs.protocol.strict_json import Json
from runs.starting import register_remote
from runs.views.confirmation import ask_first
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, page

REMOVAL_EFFECTS = ["Its address and headers are deleted, so it can no longer run.", "Its runs are kept."]


class AgentForm(Form):
    """Only parses the fields. `registration` validates them."""

    name = RawText()
    url = RawText()
    dialect = RawText()
    timeout = forms.FloatField(required=False, error_messages={"invalid": "must be a number of seconds"})
    headers = RawText()
    forget_headers = forms.BooleanField(required=False)
    system_prompt = RawText()
    tools = RawText()


@page(ADMINS, methods=("GET", "POST"))
def agents(request: PageRequest) -> HttpResponse:
    error = None
    if request.method == "POST":
        try:
            form = cleaned(AgentForm(request.POST))
            agent = register_remote(form["name"].strip(), by=request.caller, **_settings_of(form))
            messages.success(request, f"{agent.name} is registered. Start it from the list of runs.")
            return redirect("agents")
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
                question = f"Remove {agent.name}?"
                ask_first(request, question, REMOVAL_EFFECTS, button="Remove the agent", back=request.path)
                registration.remove(agent, by=request.caller)
                messages.success(request, f"{agent.name} was removed. Its runs are kept.")
            else:
                form = cleaned(AgentForm(request.POST))
                registration.change(agent, by=request.caller, **_settings_of(form))
                messages.success(request, f"{agent.name} was changed.")
            return redirect("agents")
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


def _settings_of(form: Json) -> Json:
    headers = {}
    for number, line in enumerate(form["headers"].splitlines(), 1):
        name, colon, value = line.partition(":")
        if colon:
            headers[name.strip()] = value.strip()
        elif line.strip():
            raise Invalid(f"line {number} must look like 'Name: value'", field="headers")
    try:
        tools = json.loads(form["tools"].strip() or "null")
    except (ValueError, RecursionError) as error:
        raise Invalid(f"is not valid JSON: {error}", field="tools") from None
    return {
        "url": form["url"].strip(),
        "dialect": form["dialect"] or Dialect.AUTO,
        "headers": headers if headers or form["forget_headers"] else None,
        "timeout": registration.DEFAULT_TIMEOUT if form["timeout"] is None else form["timeout"],
        "model_input": registration.ModelInput(form["system_prompt"], tools),
    }
