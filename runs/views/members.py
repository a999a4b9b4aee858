"""Members, tokens and one's own password."""

from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import path

from runs.actions import members as actions
from runs.models import Membership, Role, Token
from runs.models.access import ADMINS, PEOPLE
from runs.protocol.errors import Invalid
from runs.protocol.exact import Json, storable
from runs.views.pages import PageRequest, page


@page(ADMINS, methods=("GET", "POST"))
def members(request: PageRequest) -> HttpResponse:
    error = None
    if request.method == "POST":
        try:
            _add_member(request)
            return redirect(request.path)
        except Invalid as refused:
            error = refused
    listed = request.caller.project.memberships.select_related("user").order_by("user__username")
    context = {"members": listed, "roles": Role.choices, "error": error, "typed": request.POST}
    return render(request, "accounts/members.html", context, status=422 if error else 200)


@transaction.atomic
def _add_member(request: PageRequest) -> None:
    name, password = storable(request.POST.get("username", "")).strip(), request.POST.get("password", "")
    user = User.objects.filter(username=name).first()
    if user and password:
        raise Invalid(
            "that account exists and keeps its password; leave this blank to add it", field="password"
        )
    if not (user or password):
        raise Invalid(
            f"there is no account named '{name}' yet, so give it a first password", field="password"
        )
    membership = actions.set_role(
        user or actions.create_user(name, password), request.POST.get("role", ""), by=request.caller
    )
    messages.success(request, f"{name} is now {membership.role} here.")


@page(ADMINS, model=Membership, methods=("POST",))
def change_member(request: PageRequest, membership: Membership) -> HttpResponse:
    if "remove" in request.POST:
        actions.remove_member(membership, by=request.caller)
        messages.success(request, f"{membership.user} was removed, and their tokens were revoked.")
    else:
        changed = actions.set_role(membership.user, request.POST.get("role", ""), by=request.caller)
        messages.success(request, f"{membership.user} is now {changed.role} here.")
    return redirect("/" if membership.user == request.user else "/settings/members/")


@page(PEOPLE, methods=("GET", "POST"))
def tokens(request: PageRequest) -> HttpResponse:
    project = request.caller.project
    listed = project.tokens.select_related("user", "owner").order_by("-pk")
    people = User.objects.filter(Q(pk__in=project.memberships.values("user")) | Q(is_superuser=True))
    context: Json = {
        "tokens": listed if request.caller.is_admin else listed.filter(user=request.user),
        "people": people.filter(is_active=True).order_by("username"),
    }
    if request.method == "POST":
        try:
            context |= _create_token(request, people)
        except Invalid as refused:
            context |= {"error": refused, "typed": request.POST}
    return render(request, "accounts/tokens.html", context, status=422 if "error" in context else 200)


def _create_token(request: PageRequest, people: QuerySet[User]) -> Json:
    name, is_agents = request.POST.get("name", "").strip(), request.POST.get("kind") == "agent"
    owner_name = storable(request.POST.get("owner", ""))
    owner = people.filter(username=owner_name).first()
    if owner_name and owner is None:
        raise Invalid("there is no such member in this project", field="owner")
    secret = actions.create_token(
        name, by=request.caller, user=None if is_agents else request.user, owner=owner
    )
    has_runs = is_agents and request.caller.project.invocations.filter(token_name=name).exists()
    return {"secret": secret, "carries_on": name if has_runs else ""}


@page(PEOPLE, model=Token, methods=("POST",))
def revoke_token(request: PageRequest, token: Token) -> HttpResponse:
    actions.revoke_token(token, by=request.caller)
    messages.success(request, f"The token {token} no longer works.")
    return redirect("/settings/tokens/")


@page(PEOPLE, methods=("GET", "POST"))
def password(request: PageRequest) -> HttpResponse:
    form = PasswordChangeForm(request.user, request.POST or None)
    if form.is_valid():
        update_session_auth_hash(request, form.save())
        messages.success(request, "Your password is changed, and your other browsers are signed out.")
        return redirect(request.path)
    return render(request, "accounts/password.html", {"form": form}, status=422 if form.errors else 200)


urlpatterns = [
    path("settings/members/", members),
    path("settings/members/<int:id>/", change_member),
    path("settings/tokens/", tokens),
    path("settings/tokens/<int:id>/revoke/", revoke_token),
    path("settings/password/", password),
]
