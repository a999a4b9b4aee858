"""Signing in through the provider, and linking one's own account to it."""

from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import authenticate
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.urls import reverse
from django.utils.encoding import iri_to_uri
from django.utils.http import url_has_allowed_host_and_scheme
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from agentsite.sign_on import accounts, provider
from agentsite.sign_on.claims import Person
from agentsite.sign_on.provider import Attempt
from runs.actions import sign_ins
from runs.actions.members import superusers
from runs.models import Identity, Project
from runs.models.access import PEOPLE
from runs.protocol.errors import Forbidden, Refused
from runs.views.form_base import Form
from runs.views.pages import PageRequest, page, render_form
from runs.views.signin import address_of, note_failure, open_session

METHOD = "oidc"
NEXT_LENGTH = 2_000


@never_cache
@require_GET
def start(request: HttpRequest) -> HttpResponse:
    wanted = request.GET.get("next", "")
    is_ours = url_has_allowed_host_and_scheme(wanted, {request.get_host()}, request.is_secure())
    attempt = Attempt(wanted if is_ours and len(wanted) <= NEXT_LENGTH else reverse("home"))
    try:
        url = provider.begin(request, attempt)
    except Refused as error:
        return _failed(request, error, attempt)
    if not request.user.is_authenticated:
        # Anyone can open this address, and each visit stores a session.
        request.session.set_expiry(provider.ATTEMPT_SECONDS)
        sign_ins.delete_expired_sessions()
    return HttpResponseRedirect(url)


@never_cache
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    attempt = None
    try:
        attempt = provider.find_attempt(request)
        person = provider.finish(request)
        if attempt.link_user_id is None:
            return _sign_in(request, person, attempt)
        if attempt.link_user_id != request.user.pk:
            raise Forbidden("You were signed out meanwhile, so nothing was linked.", code="signed_out")
        _open_session(request, accounts.link(attempt.link_user_id, person))
        messages.success(request, "Your account is linked. From now on, use single sign-on.")
        return HttpResponseRedirect(attempt.next_url)
    except Refused as error:
        return _failed(request, error, attempt)


def _sign_in(request: HttpRequest, person: Person, attempt: Attempt) -> HttpResponse:
    known = accounts.find_account(person)
    projects_before = sign_ins.audited_projects(known)
    try:
        user = accounts.admit(person)
    except accounts.LinkFirst as refusal:
        return _link_first(request, person, refusal.account)
    if user:
        _open_session(request, user, issuer=person.issuer, sub=person.subject)
        return HttpResponseRedirect(attempt.next_url)
    subject = known.username if known else "a person with no account"
    _audit_failure(
        request, subject, projects_before, "no mapping", name=person.name[:150], sub=person.subject
    )
    context = {"person": person, "groups_claim": settings.SAYSO_OIDC_GROUPS_CLAIM, "contact": _contact()}
    return render(request, "sign_on/no_access.html", context, status=403)


def _link_first(request: HttpRequest, person: Person, account: User) -> HttpResponse:
    projects, cause = sign_ins.audited_projects(account), "account not linked"
    _audit_failure(request, account.username, projects, cause, name=person.name[:150], sub=person.subject)
    context = {
        "person": person,
        "account": account,
        "has_password": settings.SAYSO_PASSWORDS and account.has_usable_password(),
        "contact": _contact(),
    }
    return render(request, "sign_on/link_first.html", context, status=409)


def _contact() -> str:
    admins = ", ".join(map(str, superusers()[:5]))
    return settings.SAYSO_OIDC_CONTACT or admins or "whoever runs Sayso"


def _open_session(request: HttpRequest, user: User, **detail: str) -> None:
    hours = min(settings.SAYSO_OIDC_SESSION_HOURS, settings.SAYSO_OIDC_ACCESS_DAYS * 24)
    open_session(request, user, METHOD, timedelta(hours=hours), **detail)


def _audit_failure(
    request: HttpRequest, subject: str, projects: list[Project], cause: str, **more: str
) -> None:
    sign_ins.audit_failure(subject, projects, method=METHOD, cause=cause, address=address_of(request), **more)


def _failed(request: HttpRequest, error: Refused, attempt: Attempt | None) -> HttpResponse:
    cause = error.code.replace("_", " ")  # Not the message, which may quote the provider.
    is_link = attempt is not None and attempt.link_user_id is not None
    if is_link and isinstance(request.user, User):
        note_failure(request, request.user, METHOD, cause)
    else:
        _audit_failure(request, "an unknown person", sign_ins.audited_projects(None), cause)
    context = {"error": error, "is_link": is_link, "next": attempt.next_url if attempt else ""}
    return render(request, "sign_on/failed.html", context, status=error.status)


class LinkForm(Form):
    """Linking replaces the password, so a browser that was left signed in is not enough."""

    password = forms.CharField(
        label="Your password", strip=False, widget=forms.PasswordInput({"autocomplete": "current-password"})
    )

    def __init__(self, request: PageRequest, *args: Any) -> None:
        super().__init__(*args)
        self.request = request
        if not (settings.SAYSO_PASSWORDS and request.user.has_usable_password()):
            del self.fields["password"]

    def clean_password(self) -> None:
        user = self.request.user
        if not authenticate(self.request, username=user.username, password=self.cleaned_data["password"]):
            note_failure(self.request, user, "password", "wrong password while linking")
            raise forms.ValidationError("That is not your password.")


@page(PEOPLE, methods=("GET", "POST"))
def link_account(request: PageRequest) -> HttpResponse:
    identity = Identity.objects.filter(user=request.user).first()
    form = LinkForm(request, request.POST if request.method == "POST" and not identity else None)
    if form.is_valid():
        url = iri_to_uri(provider.begin(request, Attempt(request.path, request.user.pk)))
        # Not a redirect, which the Content-Security-Policy forbids a form to follow to another host.
        response = render(request, "sign_on/leaving.html", {"url": url})
        response["Refresh"] = f"0; url={url}"
        return response
    return render_form(request, "sign_on/link.html", form, identity=identity)
