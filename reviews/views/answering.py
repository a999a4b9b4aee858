"""Answering one request, in the inbox or in a panel on its run's page."""

from django.http import HttpResponse
from django.shortcuts import render

from reviews.actions.answers import answer
from reviews.actions.comments import add_comment
from reviews.actions.routing import reassign
from reviews.actions.withdrawals import withdraw_approval
from reviews.inbox.answer_form import AnswerForm, read_revision
from reviews.inbox.page import Screen
from reviews.inbox.request_status import Standing
from runs.actions.requests import describe_resolution
from runs.models import HitlRequest
from runs.models.access import ANSWERERS, PEOPLE
from runs.protocol.errors import Conflict, Forbidden, Invalid
from runs.views.pages import PageRequest, page


@page(PEOPLE, model=HitlRequest)
def panel(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    screen = Screen(request)
    screen.is_panel = True
    return screen.show(hitl_request)


@page(ANSWERERS, model=HitlRequest, methods=("POST",), idempotent=True)
def send_answer(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    screen, form = Screen(request), AnswerForm(hitl_request, request.POST)
    try:
        answered = answer(
            hitl_request, form.read(), by=request.caller, any_arguments="any_arguments" in request.POST
        )
    except (Invalid, Forbidden) as error:
        if not hitl_request.is_pending:  # That it is too late matters more than what was wrong with it.
            raise Conflict(describe_resolution(hitl_request)) from None
        form.refuse(error)
        return screen.show(hitl_request, form=form, status=error.status)
    if screen.is_panel:
        return screen.show(answered)
    if answered.is_pending:
        screen.skip(answered)
    return screen.show_next(answered=answered)


@page(PEOPLE, model=HitlRequest)
def status(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    """What may change while someone reads a request, and so is kept apart from what they read."""
    standing = Standing(hitl_request, request.caller, read_revision(request.GET.get("revision", "")))
    return render(request, "inbox/status.html", Screen(request).context(hitl_request, standing=standing))


@page(PEOPLE, model=HitlRequest)
def receipt(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    return render(request, "inbox/decision.html", Screen(request).context(hitl_request))


@page(ANSWERERS, model=HitlRequest, methods=("POST",))
def withdraw(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    withdraw_approval(hitl_request, by=request.caller)
    return HttpResponse(status=204)


@page(ANSWERERS, model=HitlRequest, methods=("GET", "POST"))
def comments(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    if request.method == "POST":
        add_comment(hitl_request, request.POST.get("comment", ""), by=request.caller)
    template = "inbox/discussion.html" if request.method == "POST" else "inbox/comments.html"
    return render(request, template, Screen(request).context(hitl_request))


@page(ANSWERERS, model=HitlRequest, methods=("POST",))
def assign(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    screen, standing = Screen(request), Standing(hitl_request, request.caller)
    group = {f"group:{each.pk}": each for each in standing.groups}.get(to := request.POST.get("to", ""))
    user = {f"user:{each.pk}": each for each in standing.people}.get(to)
    if to and not (group or user):
        raise Invalid("That person or group is no longer in this project.")
    hitl_request = reassign(hitl_request, by=request.caller, group=group, user=user)
    if user == request.user or not to:
        return screen.show(hitl_request)
    screen.skip(hitl_request)
    return screen.show_next(reassigned=hitl_request)
