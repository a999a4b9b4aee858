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
def panel(request: PageRequest, asked: HitlRequest) -> HttpResponse:
    screen = Screen(request)
    screen.is_panel = True
    return screen.show(asked)


@page(ANSWERERS, model=HitlRequest, methods=("POST",), idempotent=True)
def send_answer(request: PageRequest, asked: HitlRequest) -> HttpResponse:
    screen, form = Screen(request), AnswerForm(asked, request.POST)
    try:
        answered = answer(
            asked, form.read(), by=request.caller, any_arguments="any_arguments" in request.POST
        )
    except (Invalid, Forbidden) as error:
        if not asked.is_pending:  # That it is too late matters more than what was wrong with it.
            raise Conflict(describe_resolution(asked)) from None
        form.refuse(error)
        return screen.show(asked, form=form, status=error.status)
    if screen.is_panel:
        return screen.show(answered)
    if answered.is_pending:
        screen.skip(answered)
    return screen.show_next(answered=answered)


@page(PEOPLE, model=HitlRequest)
def status(request: PageRequest, asked: HitlRequest) -> HttpResponse:
    """What may change while someone reads a request, and so is kept apart from what they read."""
    standing = Standing(asked, request.caller, read_revision(request.GET.get("revision", "")))
    return render(request, "inbox/status.html", Screen(request).context(asked, standing=standing))


@page(PEOPLE, model=HitlRequest)
def receipt(request: PageRequest, asked: HitlRequest) -> HttpResponse:
    return render(request, "inbox/decision.html", Screen(request).context(asked))


@page(ANSWERERS, model=HitlRequest, methods=("POST",))
def withdraw(request: PageRequest, asked: HitlRequest) -> HttpResponse:
    withdraw_approval(asked, by=request.caller)
    return HttpResponse(status=204)


@page(ANSWERERS, model=HitlRequest, methods=("GET", "POST"))
def comments(request: PageRequest, asked: HitlRequest) -> HttpResponse:
    if request.method == "POST":
        add_comment(asked, request.POST.get("comment", ""), by=request.caller)
    template = "inbox/discussion.html" if request.method == "POST" else "inbox/comments.html"
    return render(request, template, Screen(request).context(asked))


@page(ANSWERERS, model=HitlRequest, methods=("POST",))
def assign(request: PageRequest, asked: HitlRequest) -> HttpResponse:
    screen, standing = Screen(request), Standing(asked, request.caller)
    group = {f"group:{each.pk}": each for each in standing.groups}.get(to := request.POST.get("to", ""))
    user = {f"user:{each.pk}": each for each in standing.people}.get(to)
    if to and not (group or user):
        raise Invalid("That person or group is no longer in this project.")
    asked = reassign(asked, by=request.caller, group=group, user=user)
    if user == request.user or not to:
        return screen.show(asked)
    screen.skip(asked)
    return screen.show_next(reassigned=asked)
