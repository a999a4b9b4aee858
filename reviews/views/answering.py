"""Answering one request, in the inbox or in a panel on its run's page."""

from django.http import HttpResponse
from django.shortcuts import render

from reviews.actions.answers import answer, withdraw_approval
from reviews.actions.claims import add_comment
from reviews.actions.routing import reassign
from reviews.forms.queues import AssignForm
from reviews.inbox.answer_form import AnswerForm, read_revision
from reviews.inbox.page import InboxPage
from reviews.inbox.request_status import RequestStatus
from runs.actions.requests import describe_resolution
from runs.models import HitlRequest
from runs.models.access import ANSWERERS, PEOPLE
from runs.protocol.errors import Conflict, Forbidden, Invalid
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, page


class CommentForm(Form):
    comment = RawText()


@page(PEOPLE, model=HitlRequest)
def panel(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    inbox_page = InboxPage(request)
    inbox_page.is_panel = True
    return inbox_page.show(hitl_request)


@page(ANSWERERS, model=HitlRequest, methods=("POST",), idempotent=True)
def send_answer(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    inbox_page, form = InboxPage(request), AnswerForm(hitl_request, request.POST)
    try:
        any_arguments = form.values["any_arguments"]
        answered = answer(hitl_request, form.read(), by=request.caller, any_arguments=any_arguments)
    except (Invalid, Forbidden) as error:
        if not hitl_request.is_pending:  # Being too late matters more than the mistake in the answer.
            raise Conflict(describe_resolution(hitl_request)) from None
        form.show_error(error)
        return inbox_page.show(hitl_request, form=form, status=error.status)
    if inbox_page.is_panel:
        return inbox_page.show(answered)
    if answered.is_pending:
        inbox_page.skip(answered)
    return inbox_page.show_next(answered=answered)


@page(PEOPLE, model=HitlRequest)
def status(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    """The part of a request's page that updates live, without replacing what the reviewer is reading."""
    seen = RequestStatus(hitl_request, request.caller, read_revision(request.GET.get("revision", "")))
    return render(request, "inbox/status.html", InboxPage(request).context(hitl_request, request_status=seen))


@page(PEOPLE, model=HitlRequest)
def receipt(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    return render(request, "inbox/decision.html", InboxPage(request).context(hitl_request))


@page(ANSWERERS, model=HitlRequest, methods=("POST",))
def withdraw(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    withdraw_approval(hitl_request, by=request.caller)
    return HttpResponse(status=204)


@page(ANSWERERS, model=HitlRequest, methods=("GET", "POST"))
def comments(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    if request.method == "POST":
        add_comment(hitl_request, cleaned(CommentForm(request.POST))["comment"], by=request.caller)
    template = "inbox/discussion.html" if request.method == "POST" else "inbox/comments.html"
    return render(request, template, InboxPage(request).context(hitl_request))


@page(ANSWERERS, model=HitlRequest, methods=("POST",))
def assign(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    inbox_page, form = InboxPage(request), AssignForm(request.caller.project, request.POST)
    if not form.is_valid():
        raise Invalid("That person or group is no longer in this project.")
    assignee = form.cleaned_data["to"]
    hitl_request = reassign(hitl_request, by=request.caller, **assignee)
    if not assignee or assignee.get("user") == request.user:
        return inbox_page.show(hitl_request)
    inbox_page.skip(hitl_request)
    return inbox_page.show_next(reassigned=hitl_request)
