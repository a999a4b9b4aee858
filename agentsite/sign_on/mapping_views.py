"""The page on which an admin maps the provider's groups into their project."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from reviews.actions import mappings as actions
from reviews.actions.mappings import Grant
from reviews.models.groups import Group
from reviews.models.sign_on import GroupMapping
from runs.admin.site import administered_by
from runs.models import Membership, Project
from runs.models.access import ADMINS
from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.views.account_forms import RoleForm
from runs.views.confirmation import ask_first
from runs.views.members import effects_of_role
from runs.views.pages import PageRequest, page, render_form

LISTED_LOSSES = 20


class GrantForm(RoleForm):
    review_groups = forms.ModelMultipleChoiceField(
        Group.objects.none(), required=False, widget=forms.CheckboxSelectMultiple
    )

    def __init__(self, project: Project, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["review_groups"].queryset = project.groups.all()  # type: ignore[attr-defined]

    def grant(self) -> Grant:
        return Grant(self.cleaned_data["role"], frozenset(self.cleaned_data["review_groups"]))


class NewMappingForm(GrantForm):
    provider_group = forms.CharField(
        label="The provider's group",
        max_length=limits.NAME_LENGTH,
        widget=forms.TextInput({"autocomplete": "off", "autocapitalize": "none", "spellcheck": "false"}),
    )


@page(ADMINS, methods=("GET", "POST"))
def mappings(request: PageRequest) -> HttpResponse:
    project = request.caller.project
    form = NewMappingForm(project, request.POST or None)
    if form.is_valid():
        name = form.cleaned_data["provider_group"]
        try:
            actions.save_mapping(name, form.grant(), by=request.caller, must_be_new=True)
            messages.success(request, f"People in {name} get this at their next sign-in.")
            return redirect("mappings")
        except Invalid as refused:
            form.refuse(refused)
    by_hand = project.memberships.filter(is_mapped=False, user__is_superuser=False)
    return render_form(
        request,
        "sign_on/mappings.html",
        form,
        mappings=project.group_mappings.prefetch_related("review_groups"),
        by_hand=by_hand.select_related("user__identity").order_by("user__username"),
    )


@page(ADMINS, model=GroupMapping, methods=("GET", "POST"))
def change_mapping(request: PageRequest, mapping: GroupMapping) -> HttpResponse:
    project, name = mapping.project, mapping.provider_group
    others = {key: grant for key, grant in actions.grants_of(project).items() if key != name}
    if "delete" in request.POST:
        effects = [f"People in {name} get nothing more from it.", *_describe_losses(project, others)]
        _confirm(request, f"Delete the mapping of {name}?", effects, "Delete the mapping")
        actions.delete_mapping(name, by=request.caller)
        return _done(request, f"The mapping of {name} is deleted.")
    initial = {"role": mapping.role, "review_groups": mapping.review_groups.all()}
    form = GrantForm(project, request.POST or None, initial=initial)
    if form.is_valid():
        try:
            actions.check_mapping(name, form.grant(), project)
            if effects := _describe_losses(project, others | {name: form.grant()}):
                _confirm(request, f"Change the mapping of {name}?", effects, "Change the mapping")
            actions.save_mapping(name, form.grant(), by=request.caller)
            return _done(request, "Saved. What it adds, people get at their next sign-in.")
        except Invalid as refused:
            form.refuse(refused)
    return render_form(request, "sign_on/mapping.html", form, mapping=mapping)


@page(ADMINS, model=Membership, methods=("POST",))
def follow_groups(request: PageRequest, membership: Membership) -> HttpResponse:
    user, role = membership.user, actions.role_if_mapped(membership)
    effects = [
        f"The provider's groups decide {user}’s role here from now on.",
        f"{user} leaves each mapped review group that their groups do not give.",
        *(effects_of_role(user, membership.project, role) if role != membership.role else []),
    ]
    _confirm(request, f"Let {user} follow the groups?", effects, "Follow the groups")
    actions.hand_to_mappings(membership, by=request.caller)
    return _done(request, f"{user} now follows the provider's groups.")


def _confirm(request: PageRequest, question: str, effects: list[str], button: str) -> None:
    ask_first(request, question, effects, button=button, back=reverse("mappings"))


def _done(request: PageRequest, message: str) -> HttpResponse:
    messages.success(request, message)
    is_still_admin = administered_by(request.user).filter(pk=request.caller.project.pk).exists()
    return redirect("mappings" if is_still_admin else "home")


def _describe_losses(project: Project, grants: dict[str, Grant]) -> list[str]:
    losses, effects = actions.find_losses(project, grants), []
    for loss in losses[:LISTED_LOSSES]:
        user = loss.membership.user
        if loss.role != loss.membership.role and not user.is_superuser:
            effects += effects_of_role(user, project, loss.role)
        if names := sorted(f"“{group}”" for group in loss.review_groups):
            effects.append(f"{user} leaves {', '.join(names)}.")
    if len(losses) > LISTED_LOSSES:
        effects.append(f"{len(losses) - LISTED_LOSSES:,} more members lose rights too.")
    return list(dict.fromkeys(effects))
