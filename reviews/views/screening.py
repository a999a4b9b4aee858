"""The settings page for screening, with its backtest."""

from django import forms
from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from reviews.screening import backtests
from reviews.screening.policy import (
    POLICY_LENGTH,
    ScreeningDraft,
    screening_of,
    set_screening,
    turn_off_screening,
)
from runs.models.access import ADMINS
from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.confirmation import ask_first
from runs.views.form_base import Form, RawText
from runs.views.pages import PageRequest, page, render_form

EXAMPLE = (
    "For example:\nSafe: reading files, running the tests, and editing source code in the project.\n"
    "Unsafe: anything that touches production, credentials or customers’ data."
)


class ScreeningForm(Form):
    policy = RawText(label="Policy", widget=forms.Textarea({"rows": 8, "placeholder": EXAMPLE}))
    model = forms.CharField(max_length=limits.NAME_LENGTH)
    base_url = forms.CharField(
        label="Server (optional)",
        max_length=2000,
        required=False,
        widget=forms.TextInput({"placeholder": "This site’s model server", "autocomplete": "off"}),
    )
    api_key = forms.CharField(
        label="API key (optional)",
        max_length=4000,
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}, render_value=True),
    )

    def clean_policy(self) -> str:
        policy: str = self.cleaned_data["policy"]
        if len(policy) > POLICY_LENGTH:
            raise forms.ValidationError(f"Has {len(policy):,} characters. The most is {POLICY_LENGTH:,}.")
        return policy

    def clean_api_key(self) -> str | None:
        """An empty field keeps the stored key, which the page never shows."""
        return self.cleaned_data["api_key"] or None

    def is_as_saved(self) -> bool:
        """Apart from white space, which a browser may change."""
        return not self.cleaned_data["api_key"] and all(
            self.cleaned_data[name].split() == self.initial.get(name, "").split()
            for name in ("policy", "model", "base_url")
        )


@page(ADMINS, methods=("GET", "POST"))
def screening_page(request: PageRequest) -> HttpResponse:
    screening = screening_of(request.caller.project)
    form = ScreeningForm(request.POST or None, initial=vars(screening) if screening else None)
    if form.is_valid() and "backtest" in request.POST:
        # Otherwise the figures would be read as those of the text on the screen.
        if form.is_as_saved():
            backtests.start_backtest(by=request.caller)
            return _redirect_to_backtest()
        form.add_error(
            None, "Not run: a backtest tries the saved settings, and these differ. Save them first."
        )
    elif form.is_valid():
        try:
            set_screening(ScreeningDraft(**form.cleaned_data), by=request.caller)
        except Invalid as refused:
            form.refuse(refused)
        else:
            messages.success(request, "Screening is saved. It applies to requests from now on.")
            return redirect("screening")
    rules = request.caller.project.rules.filter(screened=True).order_by("pk")
    return render_form(request, "screening/page.html", form, rules=rules, **_backtest(request))


@page(ADMINS, methods=("POST",))
def turn_off(request: PageRequest) -> HttpResponse:
    effects = [
        "The policy, its API key and its backtest are deleted. The audit log keeps the policy’s text.",
        "Screened rules allow nothing, so their calls wait for people.",
    ]
    ask_first(request, "Turn screening off?", effects, button="Turn it off", back=reverse("screening"))
    turn_off_screening(by=request.caller)
    messages.success(request, "Screening is off.")
    return redirect("screening")


@page(ADMINS, methods=("GET", "POST"))
def backtest(request: PageRequest) -> HttpResponse:
    if request.method == "POST":
        backtests.stop_backtest(by=request.caller)
    if not request.htmx:
        return _redirect_to_backtest()
    return render(request, "screening/backtest.html", _backtest(request))


def _redirect_to_backtest() -> HttpResponse:
    return redirect(reverse("screening") + "#screening-backtest")


def _backtest(request: PageRequest) -> Json:
    if (screening := screening_of(request.caller.project)) is None:
        return {}
    report = backtests.report_backtest(screening)
    decisions = 0 if report.waiting else len(backtests.past_decisions(request.caller.project))
    return {"screening": screening, "report": report, "decisions": decisions}
