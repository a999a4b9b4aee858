"""Deleting a run or a session, and pruning by age."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from django import forms
from django.contrib import messages
from django.core import signing
from django.db.models import Model
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse

from runs.actions import retention
from runs.models import Invocation, Session
from runs.models.access import ADMINS
from runs.models.invocations import UNFINISHED
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, page

SECONDS_PER_REQUEST = 3
SALT = "sayso.prune"


class DeleteForm(Form):
    listed = RawText()  # A digest of the runs that the page showed.


class PruneForm(Form):
    cutoff = RawText()
    deleted = forms.IntegerField(required=False)


@page(ADMINS, model=Invocation, methods=("GET", "POST"))
def delete_run(request: PageRequest, run: Invocation) -> HttpResponse:
    if response := _delete(request, retention.delete_run, run):
        return response
    if run.root_id:
        return redirect("run_delete", run.root_id)
    runs = [run, *retention.dependents(run)]
    return _confirm(request, "run", runs, run.get_absolute_url())


@page(ADMINS, model=Session, methods=("GET", "POST"))
def delete_session(request: PageRequest, session: Session) -> HttpResponse:
    if response := _delete(request, retention.delete_session, session):
        return response
    runs = session.invocations.filter(parent=None).only("agent", "title", "state", "created_at", "session")
    back = reverse("session", args=[session.pk])
    return _confirm(request, "session", list(runs.order_by("created_at")), back)


def _confirm(request: PageRequest, what: str, runs: list[Invocation], back: str) -> HttpResponse:
    """List the runs to delete. A POST gets here only if the list has changed since it was shown."""
    has_changed = request.method == "POST"
    context = {
        "what": what,
        "runs": runs,
        "listed": retention.digest_of(run.pk for run in runs),
        "has_changed": has_changed,
        "unfinished": next((run for run in runs if run.state in UNFINISHED), None),
        "back": back,
    }
    return render(request, "find/delete.html", context, status=409 if has_changed else 200)


def _delete(request: PageRequest, action: Callable[..., int], row: Model) -> HttpResponse | None:
    """Returns None if the person has yet to confirm the current list of runs."""
    if request.method == "POST":
        with suppress(retention.ListChanged):
            count = action(row, by=request.caller, **cleaned(DeleteForm(request.POST)))
            messages.success(request, f"Deleted {count:,} run{pluralize(count)}.")
            return redirect("run_list")
    return None


@page(ADMINS)
def preview(request: PageRequest) -> HttpResponse:
    context: Json = {"days": request.GET.get("days", "90")}
    if "days" in request.GET:
        try:
            cutoff, project = retention.cutoff_for(context["days"]), request.caller.project
            ids = _prunable_ids(request, cutoff)
            context |= {
                "cutoff": cutoff,
                "signed_cutoff": _signed(cutoff, ids),
                "plan": replace(retention.plan_prune(project, cutoff), to_delete=len(ids)),
                "runs": retention.prunable(project, cutoff)[:10],
            }
        except Invalid as error:
            context["error"] = error
    return render(request, "find/retention.html", context, status=422 if "error" in context else 200)


@page(ADMINS, methods=("POST",))
def prune(request: PageRequest) -> HttpResponse:
    """Deletes the runs that were previewed, for a few seconds. The page asks again for the rest."""
    try:
        form = cleaned(PruneForm(request.POST))
        moment, listed = signing.loads(form["cutoff"], salt=SALT)
        cutoff, deleted = datetime.fromisoformat(moment), form["deleted"] or 0
    except (signing.BadSignature, Invalid):
        raise Invalid("Preview what would be deleted first.") from None
    left, deadline = _prunable_ids(request, cutoff), time.monotonic() + SECONDS_PER_REQUEST
    try:
        if retention.digest_of(left) != listed:
            raise retention.ListChanged
        for gone in retention.prune(cutoff, by=request.caller, only=left):
            deleted += len(gone)
            left.difference_update(gone)
            if left and time.monotonic() > deadline:
                context: Json = {"signed_cutoff": _signed(cutoff, left)}
                break
        else:
            context = {"is_done": True}
    except retention.ListChanged:
        context = {"has_changed": True}
    return render(request, "find/pruning.html", context | {"deleted": deleted})


def _prunable_ids(request: PageRequest, cutoff: datetime) -> set[UUID]:
    return set(retention.prunable(request.caller.project, cutoff).values_list("pk", flat=True))


def _signed(cutoff: datetime, ids: set[UUID]) -> str:
    return signing.dumps([cutoff.isoformat(), retention.digest_of(ids)], salt=SALT)
