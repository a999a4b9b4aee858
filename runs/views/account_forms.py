"""The forms for members, tokens and projects."""

from typing import Any

from django import forms
from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet

from runs.models import Caller, Project, Role
from runs.protocol import limits
from runs.views.form_base import Form

_NEW_PASSWORD = forms.PasswordInput({"autocomplete": "new-password"})


def _name_field(max_length: int, **attributes: object) -> forms.CharField:
    widget = forms.TextInput({"autocomplete": "off", "autocapitalize": "none"} | attributes)
    return forms.CharField(label="Name", max_length=max_length, widget=widget)


class RoleForm(Form):
    role = forms.ChoiceField(choices=Role.choices, initial=Role.REVIEWER)


class NewAccountForm(Form):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not settings.SAYSO_PASSWORDS:
            del self.fields["password"]


class NewMemberForm(RoleForm, NewAccountForm):
    username = _name_field(150)
    password = forms.CharField(label="First password", required=False, strip=False, widget=_NEW_PASSWORD)


def _people_of(project: Project) -> QuerySet[User]:
    listed = Q(is_superuser=True) | Q(pk__in=project.memberships.values("user"))
    return User.objects.filter(listed, is_active=True).order_by("username")


class TokenNameForm(Form):
    name = _name_field(limits.NAME_LENGTH)


class TokenForm(TokenNameForm):
    kind = forms.ChoiceField(
        choices=[("agent", "For an agent"), ("user", "Personal"), ("auditor", "For reading the audit feed")],
        required=False,
    )
    owner = forms.ModelChoiceField(
        User.objects.none(),
        label="Agent's owner",
        to_field_name="username",
        required=False,
        empty_label="Nobody",
        error_messages={"invalid_choice": "There is no such member in this project."},
    )

    def __init__(self, caller: Caller, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["owner"].queryset = _people_of(caller.project)  # type: ignore[attr-defined]


class SuperuserForm(Form):
    user = forms.ModelChoiceField(User.objects.none())
    revoke = forms.BooleanField(required=False)

    def __init__(self, project: Project, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["user"].queryset = _people_of(project)  # type: ignore[attr-defined]


class FirstAdminForm(NewAccountForm):
    username = _name_field(150, autocomplete="username", autofocus=True)
    password = forms.CharField(strip=False, widget=_NEW_PASSWORD)


class ProjectForm(Form):
    project = _name_field(60, autofocus=True)
