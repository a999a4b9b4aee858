"""The page that connects an agent: it makes a token, shows what to paste, and waits for the first request."""

from itertools import count

from django.conf import settings
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from runs.actions.members import create_token
from runs.models import Caller, HitlRequest, Project, Token
from runs.models.access import ADMINS
from runs.protocol.errors import Conflict, Invalid
from runs.starting import check_outside_name
from runs.views.account_forms import TokenNameForm
from runs.views.connect.choices import choices
from runs.views.form_base import read_number
from runs.views.pages import PageRequest, page, render_form

AG_UI = "ag-ui"  # Sayso calls such an agent, so this choice has no token and no lines to paste.


@page(ADMINS, methods=("GET", "POST"))
def connect(request: PageRequest) -> HttpResponse:
    form = TokenNameForm(request.POST or None, initial={"name": _unused_name(request.caller)})
    token, secret = None, ""
    if form.is_valid():
        try:
            _check_is_unused(request.caller, form.cleaned_data["name"])
            secret = create_token(form.cleaned_data["name"], by=request.caller, owner=request.user)
            token = Token.objects.get(digest=Token.digest_of(secret))
        except Invalid as refused:
            form.refuse(refused)
    server_url = settings.SAYSO_URL if settings.SAYSO_URL_IS_SET else request.build_absolute_uri("/")[:-1]
    offered = choices(
        server_url, server_url + reverse("client_download"), secret, request.caller.project.slug
    )
    wanted = request.POST.get("kind") or request.GET.get("kind")
    chosen = wanted if wanted in [AG_UI, *(each.key for each in offered)] else offered[0].key
    return render_form(request, "connect/page.html", form, choices=offered, chosen=chosen, token=token)


@page(ADMINS)
def status(request: PageRequest) -> HttpResponse:
    project = request.caller.project
    token = project.tokens.filter(pk=read_number(request.GET, "token") or 0).first()
    if token is None:
        return render(request, "connect/status.html")
    runs = project.invocations.filter(token_name=token.name)
    context = {
        "token": token,
        "run": runs.order_by("created_at").only("id", "driver").first(),
        "hitl_request": HitlRequest.objects.filter(invocation__in=runs).order_by("created_at").first(),
    }
    return render(request, "connect/status.html", context)


def _is_used(project: Project, name: str) -> bool:
    return project.tokens.filter(name=name).exists() or project.invocations.filter(token_name=name).exists()


def _check_is_unused(caller: Caller, name: str) -> None:
    """A token with a used name could reach another agent's runs, and they would count as its first."""
    if _is_used(caller.project, name):
        raise Invalid("another token has or had this name, so choose a new one", field="name")
    try:
        check_outside_name(name, by=caller)  # Outside a run, the token's name is the agent's.
    except Conflict:
        raise Invalid("a hosted or remote agent has this name, so choose another", field="name") from None


def _unused_name(caller: Caller) -> str:
    names = (f"{caller.name}-agent-{number}" for number in count(1))
    return next(name for name in names if not _is_used(caller.project, name))
