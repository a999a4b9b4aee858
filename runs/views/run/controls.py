"""What a person does to a run from its page. The page hears the effect over its socket."""

from django.http import HttpResponse
from django.shortcuts import redirect
from django_htmx.http import HttpResponseClientRedirect

from runs.actions import control
from runs.actions.forks import overrides_of
from runs.models import Invocation
from runs.models.access import ANSWERERS
from runs.models.masking import unmasked
from runs.protocol.errors import Conflict, Invalid
from runs.starting import start_agent
from runs.views.confirmation import ask_first
from runs.views.pages import PageRequest, page

VERBS = {"pause": control.pause, "resume": control.resume, "abort": control.abort, "retry": control.retry}


@page(ANSWERERS, model=Invocation, methods=("POST",))
def act(request: PageRequest, run: Invocation, verb: str) -> HttpResponse:
    if verb == "abort" and not run.has_ended:
        effects = [
            "It ends now, with its sub-agents, and cannot go on.",
            "Its waiting requests are cancelled.",
        ]
        ask_first(request, "Abort this run?", effects, button="Abort the run", back=run.get_absolute_url())
    VERBS[verb](run, by=request.caller)
    return _done(request, run)


@page(ANSWERERS, model=Invocation, methods=("POST",))
def steer(request: PageRequest, run: Invocation) -> HttpResponse:
    control.steer(run, _text(request), by=request.caller, agent=request.POST.get("agent") or None)
    return _done(request, run)


@page(ANSWERERS, model=Invocation, methods=("POST",))
def follow_up(request: PageRequest, run: Invocation) -> HttpResponse:
    if not run.runs_in_worker or run.parent_id:
        raise Conflict("Only a top-level run that Sayso itself drives can be followed up here.")
    text = _text(request)
    if not text.strip():
        raise Invalid("a follow-up cannot be blank", field="text")
    with unmasked():  # The next run needs the real variables.
        fields = {"input": text, "session_id": run.session_id, "vars": run.vars}
    if overrides := overrides_of(run):
        fields["driver_state"] = overrides
    started = start_agent(run.agent, by=request.caller, **fields)
    return HttpResponseClientRedirect(started.get_absolute_url()) if request.htmx else redirect(started)


def _text(request: PageRequest) -> str:
    return request.POST.get("text", "").replace("\r\n", "\n")


def _done(request: PageRequest, run: Invocation) -> HttpResponse:
    return HttpResponse(status=204) if request.htmx else redirect(run)
