"""The POSTs of the annotation pages. Their script retries each save until it gets a response."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.urls import reverse

from reviews.datasets.examples import step_outcomes
from reviews.datasets.options import validate
from reviews.datasets.selection import load_judged
from reviews.labelling import batches, chat
from reviews.labelling.annotations import (
    Change,
    annotate,
    changes_of_save,
    check_steps_have_not_moved,
    compare,
    undo_save,
)
from reviews.labelling.correction_form import CorrectionForm, first_draft
from reviews.labelling.sheet import entry_of
from reviews.labelling.transcripts import load_transcript
from reviews.labelling.visibility import task_on
from reviews.models.annotations import SETTLED, Annotation
from reviews.models.batches import Batch, BatchTask, Progress, Unit
from runs.api.base import find_invocation
from runs.models import Invocation
from runs.models.access import ADMINS, PEOPLE
from runs.protocol.errors import Conflict, Invalid, NotFound, Unauthenticated
from runs.protocol.strict_json import Json
from runs.views.form_base import Form, RawText, cleaned, read_number
from runs.views.pages import PageRequest, page


class SaveForm(Form):
    key = RawText()
    action = RawText()
    change = RawText()
    # These are None when they are not sent, which differs from being empty.
    rater = forms.Field(required=False)
    leaving = forms.Field(required=False)
    undo = forms.Field(required=False)
    note = forms.Field(required=False)


def json_view(view: Callable[..., Json]) -> Callable[..., HttpResponse]:
    """Give the view the values of a `SaveForm`, and send its result as JSON.

    That holds an `error` for a `field`, a form's `html`, changed `steps` or the `next` page.
    """

    @wraps(view)
    def reply(request: PageRequest, *rows: Any, **route: Any) -> HttpResponse:
        sent = cleaned(SaveForm(request.POST))
        if sent["rater"] not in (None, request.caller.name):
            raise Unauthenticated("Someone else is signed in now, so your labels are waiting.")
        try:
            outcome = view(request, sent, *rows, **route)
        except Invalid as refused:
            outcome = {"error": refused.cause, "field": refused.field}
        return JsonResponse(outcome, status=422 if "error" in outcome else 200)

    return reply


def is_settling(request: PageRequest, *runs: Invocation) -> bool:
    """Settling shows everyone's labels, so it waits until the admin's own rating of the runs is over."""
    if "settle" not in request.GET:
        return False
    request.caller.require(ADMINS, "settle labels")
    for run in runs:
        if task := task_on(request.caller, run):
            raise StillRating(task)
    return True


class StillRating(Conflict):
    def __init__(self, task: BatchTask) -> None:
        super().__init__(
            f"You are rating this run in {task.item.batch}. "
            "Others' labels show once you submit it, or once enough others have after you skip it.",
            code="still_rating",
        )
        self.task = task


def rater_of(request: PageRequest, *runs: Invocation) -> str:
    return SETTLED if is_settling(request, *runs) else request.caller.name


def unit_of(request: PageRequest) -> str:
    return Unit.TURN if request.GET.get("unit") == Unit.TURN else Unit.RUN


def next_url(request: PageRequest, batch: Batch, *, with_skipped: bool = True) -> str:
    with suppress(Conflict):
        if task := batches.next_task(batch, by=request.caller, with_skipped=with_skipped):
            return task.get_absolute_url()
    skipped = "" if with_skipped else " but what you skipped. Next brings it back"
    messages.success(request, f"Nothing is left for you in {batch}{skipped}.")
    return reverse("annotate")


def _save(request: PageRequest, run: Invocation, fields: Json, save_key: str) -> Change:
    change = validate(Change, fields | {"settled": is_settling(request, run)})
    if change.message_index is not None and (seen := read_number(request.GET, "attempt")) is not None:
        check_steps_have_not_moved(run, seen)
    annotate(run, change, by=request.caller, save_key=save_key)
    batches.renew_leases(run, by=request.caller)
    return change


def _steps_after_save(request: PageRequest, run: Invocation, index: int | None, save_key: str) -> Json:
    """The step at `index` and all that the save changed, as stored, to replace the page's guess."""
    rater = rater_of(request, run)
    changes = changes_of_save(run, rater, save_key)
    indexes = {index, *(each.annotation.message_index for each in changes)} - {None}
    if not indexes:
        return {}
    [judged] = load_judged([run])
    outcomes, states = step_outcomes(judged, rater), []
    stored = {each.message_index: each for each in judged.annotations if each.rater == rater}
    for step in judged.transcript.steps.values():
        if step.index in indexes:
            own = stored.get(step.index) or Annotation()
            correction = own.correction and entry_of(own.correction, judged.transcript.schemas(step))
            html = render_to_string("annotate/correction.html", {"correction": correction, "own": own})
            states.append(
                {
                    "message_index": step.index,
                    "label": own.label,
                    "first_mistake": own.first_mistake,
                    "outcome": outcomes[step.index],
                    "html": html,
                }
            )
    return {"steps": states}


@page(PEOPLE, model=Invocation, methods=("POST",))
@json_view
def save(request: PageRequest, sent: Json, run: Invocation) -> Json:
    """One `change`, or the key of a save to `undo`, or all that was unsent as the rater was `leaving`."""
    key, index = sent["key"], None
    if sent["leaving"] is not None:
        for unsent_key, fields in (chat.parse_object(sent["leaving"]) or {}).items():
            with suppress(Invalid):  # The browser keeps it, and gets the error when it sends it again.
                _save(request, run, chat.parse_object(fields) or {}, unsent_key)
    elif sent["undo"] is not None:
        settled = is_settling(request, run)
        undo_save(run, sent["undo"], by=request.caller, settled=settled, save_key=key)
    else:
        index = _save(request, run, chat.parse_object(sent["change"]) or {}, key).message_index
    return _steps_after_save(request, run, index, key)


@page(PEOPLE, model=Invocation, methods=("POST",))
@json_view
def correct(request: PageRequest, sent: Json, run: Invocation, index: int) -> Json:
    """Shows the form, anew or with what was typed, and saves or removes the correction."""
    transcript, action, key = load_transcript(run), sent["action"], sent["key"]
    if (step := transcript.steps.get(index)) is None:
        raise NotFound("The run has no such step.")
    own = run.annotations.filter(rater=rater_of(request, run), message_index=index).first()
    start = (own and own.correction) or first_draft(step)
    form = CorrectionForm(transcript, step, start, request.POST if "start" in request.POST else None)
    stored_note, error = own.note if own else "", None
    note = stored_note if sent["note"] is None else sent["note"]
    if action == "save" and not form.is_valid():
        error = "The correction is not saved: see the marked fields."
    elif action == "save" and (outdated := form.outdated_value()):
        error = (
            f"The correction is not saved: you changed {outdated} in the call, but the text still says it."
        )
    elif action in ("save", "remove"):
        fields: Json = {"correction": None}
        if action == "save":
            fields = {"correction": form.message, "note": note}
        try:
            _save(request, run, fields | {"message_index": index}, key)
            return _steps_after_save(request, run, index, key)
        except Invalid as refused:
            cause = f"it {refused.cause}" if refused.field == "correction" else refused
            error = f"The correction is not saved: {cause}."
    html = render_to_string("annotate/correction.html", {"form": form, "note": note, "error": error})
    return {"html": html} | ({"error": error} if error else {})


@page(PEOPLE, model=BatchTask, methods=("POST",))
@json_view
def finish(request: PageRequest, sent: Json, task: BatchTask) -> Json:
    item, by = task.item, request.caller
    if sent["action"] == "skip":
        batches.skip(task, by=by)
    else:
        batches.check_holder(task, by)
        if item.other and item.batch.unit:
            compare(item.invocation, item.other, sent["action"], unit=item.batch.unit, by=by)
        batches.submit(task, by=by)
    return {"next": next_url(request, item.batch, with_skipped=task.state != Progress.SKIPPED)}


@page(PEOPLE, model=Invocation, methods=("POST",))
@json_view
def choose(request: PageRequest, sent: Json, run: Invocation, other: str) -> Json:
    second, choice = find_invocation(request.caller, other), sent["action"]
    settled = is_settling(request, run, second)
    compare(run, second, choice, unit=unit_of(request), by=request.caller, settled=settled)
    return {}
