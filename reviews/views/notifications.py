"""The settings page for notification targets, with their delivery log."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from reviews.models.groups import Group
from reviews.models.notifications import Delivery, NotificationEvent, Target
from reviews.notifications import targets
from runs.models.access import ADMINS
from runs.models.requests import Risk
from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.views.confirmation import ask_first
from runs.views.pages import PageRequest, page


class TargetForm(forms.Form):
    name = forms.CharField(max_length=limits.NAME_LENGTH)
    kind = forms.ChoiceField(choices=Target.Kind.choices)
    address = forms.CharField(max_length=4000, widget=forms.TextInput({"autocomplete": "off"}))
    events = forms.MultipleChoiceField(
        choices=NotificationEvent.choices,
        widget=forms.CheckboxSelectMultiple,
        initial=[NotificationEvent.OPENED, NotificationEvent.REMINDED, NotificationEvent.ESCALATED],
        error_messages={"required": "Choose at least one."},
    )
    min_risk = forms.TypedChoiceField(
        choices=[(0, "Any"), *((value, f"{label} or more") for value, label in Risk.choices[1:])], coerce=int
    )
    group = forms.ModelChoiceField(Group.objects.none(), required=False, empty_label="Anyone")


@page(ADMINS, methods=("GET", "POST"))
def notifications(request: PageRequest) -> HttpResponse:
    project, secret = request.caller.project, None
    form = TargetForm(request.POST or None)
    form.fields["group"].queryset = project.groups.all()  # type: ignore[attr-defined]
    if form.is_valid():
        try:
            target, secret = targets.add_target(**form.cleaned_data, by=request.caller)
        except Invalid as error:
            form.add_error(error.field, f"This {error.cause}.")
        else:
            messages.success(request, f"{target} is added. Send it a test.")
            if not secret:
                return redirect("notifications")
    deliveries = Delivery.objects.filter(target__project=project).select_related("target")
    context = {
        "form": form,
        "secret": secret,
        "targets": project.targets.select_related("group").order_by("pk"),
        "deliveries": deliveries.order_by("-pk")[:100],
    }
    return render(request, "reviews/notifications.html", context, status=422 if form.errors else 200)


@page(ADMINS, model=Target, methods=("POST",))
def change_target(request: PageRequest, target: Target) -> HttpResponse:
    if "remove" in request.POST:
        effects = [
            f"Nothing more is sent to {target.hint}, not even what is waiting to be sent.",
            "Its address, any signing secret and its delivery log are deleted.",
        ]
        back = reverse("notifications")
        ask_first(request, f"Remove {target}?", effects, button="Remove the target", back=back)
        targets.remove_target(target, by=request.caller)
        messages.success(request, f"{target} is removed.")
    else:
        targets.send_test(target, by=request.caller)
    return redirect("notifications")


@page(ADMINS, model=Delivery, methods=("POST",))
def send_again(request: PageRequest, delivery: Delivery) -> HttpResponse:
    targets.send_again(delivery, by=request.caller)
    return redirect("notifications")
