"""Pages of a hosted call that not every role may see: its traceback and its sign-in link."""

from django.http import HttpResponse, HttpResponseRedirect
from django.shortcuts import render

from runs.models import Status
from runs.models.access import ADMINS, ANSWERERS
from runs.models.calls import Callback, ToolCall
from runs.protocol.errors import Conflict, NotFound
from runs.views.pages import PageRequest, page


@page(ADMINS, model=ToolCall)
def traceback(request: PageRequest, call: ToolCall) -> HttpResponse:
    if not call.traceback:
        raise NotFound("This call raised no exception.")
    template = "calls/_traceback.html" if request.htmx else "calls/traceback.html"
    return render(request, template, {"call": call})


@page(ANSWERERS, model=ToolCall)
def authorize(request: PageRequest, call: ToolCall) -> HttpResponse:
    waiting = Callback.objects.filter(request__checkpoint__call=call, request__status=Status.PENDING)
    if callback := waiting.exclude(auth_url="").first():
        return HttpResponseRedirect(callback.auth_url)
    raise Conflict("The tool is no longer waiting for this sign-in.")
