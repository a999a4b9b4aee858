"""The buttons and the message box of the run page. The page learns the effect over its socket."""

from django.http import HttpResponse
from django.shortcuts import redirect

from runs.actions import control
from runs.actions.forks import overrides_of
from runs.models import Invocation
from runs.models.access import ANSWERERS
from runs.models.masking import unmasked
from runs.protocol.errors import Conflict, Invalid
from runs.starting import start_agent
from runs.views.confirmation import ask_first
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, open_page, page

VERBS = {"pause": control.pause, "resume": control.resume, "abort": control.abort, "retry": control.retry}
ABORT_EFFECTS = ["It ends now, with its sub-agents, and cannot go on.", "Its waiting requests are cancelled."]


class MessageForm(Form):
    text = RawText()
    agent = RawText()


@page(ANSWERERS, model=Invocation, methods=("POST",))
def act(request: PageRequest, run: Invocation, verb: str) -> HttpResponse:
    if verb == "abort" and not run.has_ended:
        ask_first(
            request, "Abort this run?", ABORT_EFFECTS, button="Abort the run", back=run.get_absolute_url()
        )
    VERBS[verb](run, by=request.caller)
    return _done(request, run)


@page(ANSWERERS, model=Invocation, methods=("POST",))
def steer(request: PageRequest, run: Invocation) -> HttpResponse:
    form = cleaned(MessageForm(request.POST))
    control.steer(run, form["text"], by=request.caller, agent=form["agent"] or None)
    return _done(request, run)


@page(ANSWERERS, model=Invocation, methods=("POST",))
def follow_up(request: PageRequest, run: Invocation) -> HttpResponse:
    if not run.runs_in_worker or run.parent_id:
        raise Conflict("Only a top-level run that Sayso itself drives can be followed up here.")
    text = cleaned(MessageForm(request.POST))["text"]
    if not text.strip():
        raise Invalid("a follow-up cannot be blank", field="text")
    with unmasked():  # The next run needs the real variables.
        fields = {"input": text, "session_id": run.session_id, "vars": run.vars}
    if overrides := overrides_of(run):
        fields["driver_state"] = overrides
    return open_page(request, start_agent(run.agent, by=request.caller, **fields).get_absolute_url())


def _done(request: PageRequest, run: Invocation) -> HttpResponse:
    return HttpResponse(status=204) if request.htmx else redirect(run)
