"""Filter, count and preview an export, download it, or freeze it as a snapshot."""

import json
from uuid import UUID

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode

from reviews.datasets import snapshots as actions
from reviews.datasets.export import Export, Row, agents_without_messages
from reviews.datasets.formats import FORMATS
from reviews.datasets.options import EXTRAS, Options, parse
from reviews.datasets.redaction import NAMED_PATTERNS
from reviews.labelling.candidates import refusals
from reviews.labelling.sheet import entry_of
from reviews.labelling.visibility import runs_being_rated
from reviews.models.snapshots import Snapshot
from reviews.views.downloads import download, download_export
from runs.models.access import ADMINS
from runs.models.masking import unmasked
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.strict_json import Json
from runs.views.confirmation import ask_first
from runs.views.pages import PageRequest, page

PREVIEW_RUNS = 200
PREVIEW_ROWS = 5
_TITLES = {"preferred_output": "chosen", "non_preferred_output": "rejected"}


def _read_params(request: PageRequest) -> Json:
    query = request.GET
    params: Json = query.dict() | {
        name: [each for each in query.getlist(name) if each] for name in ("include", "redact")
    }
    if "format" not in query:
        batch_id = query.get("batch", "")
        is_id = batch_id.isdecimal() and len(batch_id) < 16
        batch = request.caller.project.batches.filter(pk=batch_id).first() if is_id else None
        params["format"] = batch.export_format if batch else "sft"
        if settings.SAYSO_DEMO:
            params["include"] = ["samples"]  # The demo has nothing else.
    return params


@page(ADMINS, methods=("GET", "POST"))
def datasets(request: PageRequest) -> HttpResponse:
    project, params = request.caller.project, _read_params(request)
    context: Json = {"params": params, "format": FORMATS.get(params["format"]), "typed": request.POST}
    if request.method == "POST":
        try:
            recipe = parse(actions.Recipe, params | request.POST.dict())
            snapshot = actions.create_snapshot(recipe, by=request.caller)
            messages.success(request, f"The snapshot {snapshot} is made, and will not change.")
            return redirect(f"{request.get_full_path()}#snapshots")
        except (Invalid, Conflict) as refused:
            context["snapshot_error"] = refused
    try:
        options = parse(Options, params)
        max_runs = None if "all" in params else PREVIEW_RUNS
        export = Export(project, params["format"], options, max_runs=max_runs)
        with unmasked():  # An export masks for itself, and its preview must count the same rows.
            context |= _previews(export, runs_being_rated(request.caller))
        context |= {"report": export.report.as_json(), "is_partial": export.report.is_partial}
        context["query"] = urlencode({"format": params["format"], **options.as_json()}, doseq=True)
    except Invalid as refused:
        context["error"] = refused
    context |= {
        "formats": FORMATS,
        "extras": EXTRAS,
        "patterns": list(NAMED_PATTERNS),
        "own_patterns": [each for each in params["redact"] if each not in NAMED_PATTERNS] or [""],
        "batches": project.batches.order_by("-pk").only("name", "project")[:100],
        "silent_agents": agents_without_messages(project),
        "has_refusals": refusals().filter(project=project).exists(),
        "page": Paginator(project.snapshots.defer("card").order_by("-pk"), 20).get_page(params.get("page")),
    }
    status = 422 if "error" in context or "snapshot_error" in context else 200
    return render(request, "datasets/page.html", context, status=status)


def _previews(export: Export, hidden_runs: set[UUID]) -> Json:
    """The first rows, but for those that would show a rater others' labels. Reads all, for the report."""
    rows: list[Json] = []
    hides_rows = False
    for row in export:
        if any(run and run.id in hidden_runs for run in (row.origin.run, row.origin.other_run)):
            hides_rows = True
        elif len(rows) < PREVIEW_ROWS:
            rows.append(_preview(row))
    return {"rows": rows, "hides_rows": hides_rows}


def _preview(row: Row) -> Json:
    """A row for the page: the end of the prompt, and the part that is trained on."""
    value = json.loads(row.text)
    shown = {"row": row, "json": json.dumps(value, indent=2, ensure_ascii=False)[:20_000]}
    if "completions" in value:
        return shown | {"steps": list(zip(value["completions"], value["labels"], strict=True))[:20]}
    if "run" in value:
        counts = {name: len(value[name]) for name in ("messages", "requests", "annotations")}
        return shown | {"counts": counts}
    prompt = value.get("prompt") or value.get("input", value)["messages"]
    columns = ("completion", "chosen", "rejected", *_TITLES)
    outputs = {_TITLES.get(name, name): value[name] for name in columns if name in value}
    if not outputs:
        prompt, outputs = prompt[:-1], {"completion": prompt[-1:]}
    if "label" in value:
        outputs = {"good" if value["label"] else "bad": value["completion"]}
    sections = {"prompt": prompt[-1:], **outputs}
    parts = {name: [entry_of(each, {}) for each in turns[:3]] for name, turns in sections.items()}
    return shown | {"parts": parts, "earlier": len(prompt) - 1}


@page(ADMINS)
def export(request: PageRequest) -> HttpResponseBase:
    params = _read_params(request)
    options, origins = parse(Options, params), "origins" in params
    return download_export(request, params["format"], options, by=request.caller, origins=origins)


@page(ADMINS, model=Snapshot)
def snapshot_file(request: PageRequest, snapshot: Snapshot, file: str) -> HttpResponseBase:
    chunks = actions.read_snapshot(snapshot, file, by=request.caller)
    return download(request, chunks, file, actions.SNAPSHOT_FILES[file])


@page(ADMINS, model=Snapshot, methods=("POST",))
def delete_snapshot(request: PageRequest, snapshot: Snapshot) -> HttpResponse:
    effects = [
        "Its files can no longer be downloaded.",
        "The runs and labels that it was made from are kept.",
    ]
    ask_first(request, f"Delete {snapshot}?", effects, button="Delete the snapshot", back=reverse("datasets"))
    actions.delete_snapshot(snapshot, by=request.caller)
    messages.success(request, f"The snapshot {snapshot} was deleted.")
    return redirect("datasets")
