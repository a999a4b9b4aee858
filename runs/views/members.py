"""Projects, members, tokens and one's own password."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import PasswordChangeForm
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from runs import hooks
from runs.actions import members as actions
from runs.models import Caller, Membership, Project, Role, Token
from runs.models.access import ADMINS, ANSWERERS, PEOPLE, is_linked
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.account_forms import NewMemberForm, ProjectForm, RoleForm, SuperuserForm, TokenForm
from runs.views.confirmation import ask_first
from runs.views.form_base import cleaned
from runs.views.pages import PageRequest, page, render_form


def _confirm(request: PageRequest, question: str, effects: list[str], button: str) -> None:
    ask_first(request, question, effects, button=button, back=reverse("members"))


@page(ADMINS, methods=("GET", "POST"))
def members(request: PageRequest) -> HttpResponse:
    form = NewMemberForm(request.POST or None)
    if form.is_valid():
        try:
            membership = _add_member(request, **form.cleaned_data)
            messages.success(request, f"{membership.user} is now {membership.role} here.")
            return redirect("members")
        except Invalid as refused:
            form.refuse(refused)
    listed = request.caller.project.memberships.filter(user__is_superuser=False)
    memberships = listed.select_related("user__identity").order_by("user__username")
    context = {"members": memberships, "superusers": actions.superusers(), "roles": Role.choices}
    return render_form(request, "accounts/members.html", form, **context)


def _add_member(request: PageRequest, username: str, role: str, password: str = "") -> Membership:
    user = actions.find_user(username)
    if user and password and not Caller.for_user(user, request.caller.project):
        cause = "that account exists and keeps its password; leave this blank to add it"
        raise Invalid(cause, field="password")
    if not (user or settings.SAYSO_PASSWORDS):
        cause = f"there is no account named '{username}'; map one of that person's groups under Sign-on"
        raise Invalid(cause, field="username")
    if not (user or password):
        cause = f"there is no account named '{username}' yet, so give it a first password"
        raise Invalid(cause, field="password")
    return actions.add_member(user or actions.build_user(username, password), role, by=request.caller)


@page(ADMINS, model=Membership, methods=("POST",))
def change_member(request: PageRequest, membership: Membership) -> HttpResponse:
    user, project = membership.user, membership.project
    if "remove" in request.POST:
        actions.check_may_step_down(user, project)
        effects = effects_of_role(user, project, None)
        if is_linked(user):
            effects.append(f"{user} is added again at a sign-in, if one of their groups is mapped here.")
        _confirm(request, f"Remove {user} from {project}?", effects, "Remove the member")
        actions.remove_member(membership, by=request.caller)
        messages.success(request, f"{user} was removed, and their tokens were revoked.")
    else:
        role = cleaned(RoleForm(request.POST))["role"]
        actions.check_is_not_mapped(user, project)
        steps_down = user == request.user and role != Role.ADMIN
        if steps_down or (membership.role in ANSWERERS and role not in ANSWERERS):
            actions.check_may_step_down(user, project)
            effects = effects_of_role(user, project, role)
            _confirm(request, f"Make {user} {role} in {project}?", effects, "Change the role")
        actions.set_role(user, role, by=request.caller)
        messages.success(request, f"{user} is now {role} here.")
    return redirect("home" if user == request.user else "members")


def effects_of_role(user: User, project: Project, role: str | None) -> list[str]:
    """The effects of demoting the user to `role`, or with None of removing them."""
    effects = [f"{user} is {role} in {project}." if role else f"{user} can no longer open {project}."]
    if role is None and (tokens := actions.tokens_of(user, project)):
        effects.append(f"These tokens are revoked: {', '.join(map(str, tokens))}.")
    if role not in ANSWERERS:
        hooks.describe_reviewer_leaving(project, user, effects)
        if project.rules.filter(created_by_name=user.username, effect="allow").exists():
            effects.append(f"The allow rules that {user} made stay in force. Review them under Rules.")
    return effects


@page(ADMINS, methods=("POST",))
def change_superusers(request: PageRequest) -> HttpResponse:
    form = cleaned(SuperuserForm(request.caller.project, request.POST))
    user = form["user"]
    if form["revoke"]:
        actions.check_may_revoke_superuser(user, by=request.caller)
        roles = actions.own_roles(user).items()
        effects = [effect for project, role in roles for effect in effects_of_role(user, project, role)]
        question = f"End {user}’s rights in every project?"
        _confirm(request, question, list(dict.fromkeys(effects)), "Take the right away")
        actions.revoke_superuser(user, by=request.caller)
        messages.success(request, f"{user} is no longer an admin of every project.")
    else:
        actions.require_superuser(request.caller, "make an admin of every project")
        effects = [
            f"{user} can read, answer and manage everything in all projects, later ones too.",
            f"{user} can take this right away from others, you included.",
        ]
        _confirm(request, f"Make {user} an admin of every project?", effects, "Give the right")
        actions.grant_superuser(user, by=request.caller)
        messages.success(request, f"{user} is now an admin of every project.")
    return redirect("home" if user == request.user else "members")


@page(ADMINS, methods=("GET", "POST"))
def new_project(request: PageRequest) -> HttpResponse:
    actions.require_superuser(request.caller, "make a project")
    form = ProjectForm(request.POST or None)
    if form.is_valid():
        try:
            project = actions.create_project(form.cleaned_data["project"], by=request.caller)
            messages.success(request, f"The project {project} is ready. Add its members, then a token.")
            return redirect(f"{reverse('members')}?project={project.slug}")
        except Invalid as refused:
            form.refuse(refused)
    return render_form(request, "accounts/new_project.html", form)


@page(PEOPLE, methods=("GET", "POST"))
def tokens(request: PageRequest) -> HttpResponse:
    project = request.caller.project
    form = TokenForm(request.caller, request.POST or None)
    created: Json = {}
    if form.is_valid():
        try:
            created = _create_token(request, **form.cleaned_data)
            form = TokenForm(request.caller)
        except Invalid as refused:
            form.refuse(refused)
    listed = project.tokens.select_related("user", "owner", "made_by").order_by("-pk")
    visible = listed if request.caller.is_admin else listed.filter(user=request.user)
    return render_form(request, "accounts/tokens.html", form, tokens=visible, **created)


def _create_token(request: PageRequest, name: str, kind: str, owner: User | None) -> Json:
    is_for_agent = kind == "agent"
    user = None if kind in ("agent", "auditor") else request.user
    secret = actions.create_token(
        name, by=request.caller, user=user, owner=owner, is_auditor=kind == "auditor"
    )
    has_runs = is_for_agent and request.caller.project.invocations.filter(token_name=name).exists()
    return {"secret": secret, "carries_on": name if has_runs else ""}


@page(PEOPLE, model=Token, methods=("POST",))
def revoke_token(request: PageRequest, token: Token) -> HttpResponse:
    if request.caller.is_admin or token.user == request.user:  # Others are refused below.
        effects = ["Whatever uses it is refused from now on. The token cannot be brought back."]
        ask_first(request, f"Revoke {token}?", effects, button="Revoke the token", back=reverse("tokens"))
    actions.revoke_token(token, by=request.caller)
    messages.success(request, f"The token {token} no longer works.")
    return redirect("tokens")


@page(PEOPLE, methods=("GET", "POST"))
def password(request: PageRequest) -> HttpResponse:
    if request.method == "POST":
        actions.check_may_have_password(request.user)
    form = PasswordChangeForm(request.user, request.POST or None)
    if form.is_valid():
        actions.store_password(form.save(commit=False), by=request.caller)
        update_session_auth_hash(request, request.user)
        messages.success(request, "Your password is changed, and your other browsers are signed out.")
        return redirect(request.path)
    return render_form(request, "accounts/password.html", form, is_linked=is_linked(request.user))
