"""The form that starts an eval."""

from typing import Any, TypeVar

from django import forms

from reviews.datasets.options import EXTRAS, Options, parse
from reviews.datasets.redaction import NAMED_PATTERNS
from reviews.evals.selection import Job
from reviews.models.evals import Eval
from runs.models import Project
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.form_base import Form, RawText

J = TypeVar("J", bound=Job)


def _text(label: str, placeholder: str = "", **attributes: str) -> forms.CharField:
    attributes |= {"placeholder": placeholder, "autocomplete": "off", "spellcheck": "false"}
    return forms.CharField(label=label, required=False, widget=forms.TextInput(attributes))


class EvalForm(Form):
    """`NewEval` validates the values, as it does for the command and the API."""

    model = _text("Model")
    base_url = _text("Base URL", "The site's own model server")
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}, render_value=True),
    )
    instructions = RawText(
        label="Instructions",
        required=False,
        widget=forms.Textarea(
            {"rows": 5, "placeholder": "Leave empty to keep each case's own system prompt"}
        ),
    )
    trials = _text("Trials of each case", "1", inputmode="numeric")
    temperature = _text("Temperature", "The server's", inputmode="decimal")
    concurrency = _text("Calls at once", "4", inputmode="numeric")

    since = _text("Since", "e.g. 2026-05-20")
    until = _text("Until")
    agent = _text("Agent")
    tool = _text("Tool")
    from_model = _text("Written by the model")
    reviewer = _text("Reviewer")
    batch = forms.ChoiceField(label="Batch", required=False)
    min_rating = _text("Unjudged turns rated at least", inputmode="decimal")
    snapshot = forms.ChoiceField(label="Snapshot, in place of filters", required=False)
    split = forms.ChoiceField(
        label="Its split", required=False, choices=[("", "Both"), ("test", "Test"), ("train", "Train")]
    )
    include = forms.MultipleChoiceField(
        required=False, choices=list(EXTRAS.items()), widget=forms.CheckboxSelectMultiple
    )
    redact = RawText(
        label="Mask, besides secrets",
        required=False,
        widget=forms.Textarea(
            {"rows": 2, "placeholder": f"{', '.join(NAMED_PATTERNS)} or a regular expression, one a line"}
        ),
    )

    def __init__(self, project: Project, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        batches = project.batches.order_by("-pk").values_list("pk", "name")[:100]
        snapshots = project.snapshots.order_by("-pk").values_list("name", "name")[:100]
        for name, choices in (("batch", [("", "Any"), *batches]), ("snapshot", [("", "None"), *snapshots])):
            self.fields[name].choices = choices  # type: ignore[attr-defined]

    def read(self, shape: type[J]) -> J:
        return settings_from(self.cleaned_data, shape)


def settings_from(values: Json, shape: type[J]) -> J:
    patterns = [line for line in values.get("redact", "").split("\n") if line.strip()]
    try:
        filters = parse(Options, values | {"model": values.get("from_model"), "redact": patterns})
    except Invalid as refused:
        raise Invalid(refused.cause, field=refused.field.partition("[")[0]) from None
    return parse(shape, values | {"filters": filters.as_json()})


def values_like(evaluation: Eval) -> Json:
    """For an eval on the same cases, to be compared with this one."""
    filters = evaluation.filters
    names = ("include", "redact") if evaluation.snapshot else filters
    values = {"from_model" if name == "model" else name: filters[name] for name in names if name in filters}
    values["redact"] = "\n".join(filters.get("redact", []))
    own = ("model", "base_url", "instructions", "trials", "temperature", "concurrency", "snapshot", "split")
    return values | {name: getattr(evaluation, name) for name in own}
