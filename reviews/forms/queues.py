"""The forms for groups, queues and assignments."""

from typing import Any

from django import forms
from django.contrib.auth.models import User

from reviews.actions.quorum import answerers
from reviews.forms.base import Duration, suggesting
from reviews.models.groups import Group
from runs.models import Project
from runs.models.requests import Risk
from runs.views.form_base import Form

_RISKS = [(Risk.UNSTATED, "Any"), *((risk, f"{risk.label} or above") for risk in list(Risk)[1:-1])]


class GroupMembersForm(Form):
    members = forms.ModelMultipleChoiceField(
        User.objects.none(),
        to_field_name="username",
        required=False,
        error_messages={"invalid_choice": "%(value).150s is no reviewer or admin of this project."},
    )

    def __init__(self, project: Project, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["members"].queryset = answerers(project.pk)  # type: ignore[attr-defined]

    @property
    def usernames(self) -> list[str]:
        return [user.username for user in self.cleaned_data["members"]]


class NewGroupForm(GroupMembersForm):
    name = forms.CharField()


class QueueForm(Form):
    name = forms.CharField(max_length=60)
    agent = forms.CharField(max_length=200, initial="*", widget=suggesting("known-agents"))
    tool = forms.CharField(max_length=200, initial="*", widget=suggesting("known-tools"))
    min_risk = forms.TypedChoiceField(
        label="Risk", choices=[*_RISKS, (Risk.CRITICAL, "Critical")], coerce=int
    )
    group = forms.ModelChoiceField(
        Group.objects.none(), label="Assign to", required=False, empty_label="Anyone"
    )
    remind_after = Duration("Remind after", "15 min")
    escalate_after = Duration("Escalate after", "1 h")
    escalate_to = forms.ModelChoiceField(Group.objects.none(), required=False, empty_label="Nobody")
    expire_after = Duration("Expire after", "1 d")

    def __init__(self, project: Project, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for field in self.fields.values():
            if isinstance(field, forms.ModelChoiceField):
                field.queryset = project.groups.all()


class AssignForm(Form):
    """`to` becomes the keyword arguments of `reassign`: a group, a user or neither."""

    def __init__(self, project: Project, *args: Any) -> None:
        super().__init__(*args)
        self.known: dict[str, Any] = {f"group:{each.pk}": {"group": each} for each in project.groups.all()}
        self.known |= {f"user:{each.pk}": {"user": each} for each in answerers(project.pk)}

        self.fields["to"] = forms.ChoiceField(choices=[(key, key) for key in self.known], required=False)

    def clean_to(self) -> Any:
        return self.known.get(self.cleaned_data["to"], {})
