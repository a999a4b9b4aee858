"""Batches: the list that raters start from, and an admin's pages to make and watch them."""

import re
from itertools import zip_longest

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.utils.http import urlencode

from reviews.datasets.options import parse
from reviews.labelling import batches as actions
from reviews.labelling.batches import progress_of
from reviews.labelling.candidates import forecast
from reviews.labelling.quality import Quality, Subject
from reviews.models.batches import Batch, BatchItem, Kind
from reviews.views.annotate.saving import next_url
from runs.models.access import ADMINS, PEOPLE
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.search.filters import chosen_filters, filter_runs
from runs.views.confirmation import ask_first
from runs.views.pages import PageRequest, page

PER_PAGE = 50


@page(PEOPLE)
def home(request: PageRequest) -> HttpResponse:
    project, name = request.caller.project, request.caller.name
    batches = project.batches.order_by("-pk")
    listed = Paginator(batches if request.caller.is_admin else batches.filter(closed_at=None), 20)
    shown = listed.get_page(request.GET.get("page"))
    touched = project.annotations.filter(rater=name).order_by("-id").values_list("invocation", flat=True)
    recent = list(dict.fromkeys(touched[:300]))[:8]
    runs = project.invocations.only("agent", "title", "project").in_bulk(recent)
    progress = progress_of(list(shown), name)
    unfinished = (each for each in progress if each.done < each.needed)
    context = {
        "page": shown,
        "progress_list": progress,
        "first_open": next((each for each in unfinished if not each.batch.closed_at), None),
        "recent": [runs[each] for each in recent if each in runs],
    }
    return render(request, "annotate/home.html", context)


@page(PEOPLE, model=Batch, methods=("POST",))
def take_next(request: PageRequest, batch: Batch) -> HttpResponse:
    return redirect(next_url(request, batch))


@page(ADMINS, methods=("GET", "POST"))
def new_batch(request: PageRequest) -> HttpResponse:
    filters, typed, error = chosen_filters(request.GET), request.POST, None
    columns = (typed.getlist(name) for name in ("question", "type", "answers"))
    rows = [row for row in zip_longest(*columns, fillvalue="") if row[0].strip() or row[2].strip()]
    if request.method == "POST" and "more" not in typed:
        try:
            rubric = [_question(*row) for row in rows]
            new = parse(actions.NewBatch, typed.dict() | {"filters": filters, "rubric": rubric})
            return redirect(actions.create_batch(new, by=request.caller))
        except Invalid as refused:
            error = refused
    kind = typed.get("kind") or request.GET.get("kind", "")
    kind = kind if kind in Kind.values else Kind.RUNS
    at_question = error and re.match(r"rubric\[(\d+)]", error.field)
    context = {
        "filters": filters,
        "query": urlencode(filters, doseq=True),
        "forecast": forecast(filter_runs(request.caller.project, filters, request.caller), kind),
        "kinds": Kind.choices,
        "typed": typed or QueryDict(urlencode({"kind": kind, "raters": "1"})),
        "rows": rows + [("", "scale", "")] * 3,
        "types": ["scale", "choice", "flag", "text"],
        "error": error,
        "bad_question": int(at_question[1]) if at_question else None,
    }
    return render(request, "annotate/new_batch.html", context, status=422 if error else 200)


def _question(name: str, type: str, answers: str) -> Json:
    """A scale's answers are written as `1-5`; a choice's, with commas between them."""
    question: Json = {"name": name, "type": type}
    if type == "choice":
        question["options"] = [each for each in answers.split(",") if each.strip()]
    elif type == "scale" and answers.strip():
        low, _, high = re.sub(r"–|to", "-", answers).partition("-")
        question |= {"min": low, "max": high}
    return question


def _quality(request: PageRequest, batch: Batch | None) -> Json:
    quality = Quality(request.caller, batch).as_json()
    shown = quality["disagreements"][:PER_PAGE]
    runs = request.caller.project.invocations.in_bulk([each["invocation_id"] for each in shown])
    disagreements = [each | {"run": runs.get(each["invocation_id"])} for each in shown]
    return {"quality": quality, "disagreements": disagreements}


@page(ADMINS)
def project_quality(request: PageRequest) -> HttpResponse:
    return render(request, "annotate/project_quality.html", _quality(request, None))


@page(ADMINS, model=Batch, methods=("GET", "POST"))
def batch_page(request: PageRequest, batch: Batch) -> HttpResponse:
    if "delete" in request.POST:
        effects = ["Its items, gold items and progress are deleted.", "Its labels stay on the runs."]
        ask_first(request, f"Delete {batch}?", effects, button="Delete the batch", back=request.path)
        actions.delete_batch(batch, by=request.caller)
        messages.success(request, f"{batch} was deleted. Its labels stay on the runs.")
        return redirect("annotate")
    if request.method == "POST":
        actions.set_open(batch, "reopen" in request.POST, by=request.caller)
        return redirect(batch)
    items = batch.items.select_related("invocation").prefetch_related("tasks").order_by("pk")
    shown = Paginator(items, PER_PAGE).get_page(request.GET.get("page"))
    context = {
        "batch": batch,
        "progress": progress_of([batch], request.caller.name)[0],
        "page": shown,
        "items": [(each, Subject(each.invocation_id, each.other_id, batch.unit or "")) for each in shown],
    }
    return render(request, "annotate/batch.html", context | _quality(request, batch))


@page(ADMINS, model=BatchItem, methods=("POST",))
def gold(request: PageRequest, item: BatchItem) -> HttpResponse:
    try:
        actions.set_gold(item, "gold" in request.POST, by=request.caller)
    except Invalid as refused:
        messages.error(request, str(refused))
    number = item.batch.items.filter(pk__lt=item.pk).count() // PER_PAGE + 1
    return redirect(f"{item.batch.get_absolute_url()}?page={number}#items")
