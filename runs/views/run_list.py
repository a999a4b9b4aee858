"""The run list, and adding to it: starting a run, and importing runs from files."""

from collections import Counter, defaultdict
from typing import Any
from urllib.parse import urlencode, urlsplit
from uuid import UUID

from django.db.models import Count, Value
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django_htmx.http import push_url

from runs.api.base import Paging, paginate
from runs.importers.files import reading_order
from runs.importers.registry import format_named, formats
from runs.importers.upload_state import stop_upload, store_upload
from runs.models import Driver, HitlRequest, Invocation, State
from runs.models.access import ANSWERERS, PEOPLE
from runs.models.invocations import note_working_members
from runs.models.search import Facet
from runs.models.uploads import Upload
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json, storable
from runs.search import filters
from runs.search.hits import find_hits
from runs.starting import start_agent, startable
from runs.views.confirmation import ask_first
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, open_page, page

PAGE_SIZE = 50
SUGGEST_FROM_RUNS = 500
LARGE_COLUMNS = ("input", "output", "error", "vars", "tools", "driver_state")


@page(PEOPLE)
def run_list(request: PageRequest) -> HttpResponse:
    chosen = filters.chosen_filters(request.GET)
    cursor = request.GET.get("cursor") or None
    query = urlencode(chosen, doseq=True)
    here = "&".join(filter(None, [query, cursor and urlencode({"cursor": cursor})]))
    url = f"{request.path}?{here}" if here else request.path
    context: Json = {"chosen": chosen, "query": query, "cursor": cursor, "here": url}
    try:
        runs = filters.filter_runs(request.caller.project, chosen, request.caller)
        paging = Paging(cursor=cursor, limit=PAGE_SIZE)
        context |= paginate(
            runs,
            paging,
            ("-created_at", "-id"),
            lambda found: _rows(found, chosen),
            size=Value(0),
            unfiltered=Invocation.objects.defer(*LARGE_COLUMNS),
        )
    except Invalid as error:
        context["error"] = error
    status = 422 if "error" in context else 200
    if not request.htmx:
        return render(request, "find/runs.html", context | _choices(request, chosen), status=status)
    response = render(request, "find/run_results.html", context, status=status)
    is_new_view = "filters" in request.headers.get("HX-Source", "")
    if is_new_view and urlsplit(request.htmx.current_url or "").query != here:
        push_url(response, url)
    return response


def _rows(runs: list[Invocation], chosen: dict[str, list[str]]) -> list[Json]:
    note_working_members(runs)
    hits = find_hits(runs, filters.search_terms(chosen.get("q", [""])[0]))
    outcomes: dict[UUID, Counter[str]] = defaultdict(Counter)
    requests = HitlRequest.objects.filter(invocation__in=runs).order_by()
    group: Any
    for group in requests.values("invocation_id", "status", "decision", "edited").annotate(count=Count("pk")):
        count = group.pop("count")
        outcomes[group["invocation_id"]][HitlRequest(**group).outcome] += count
    return [
        {
            "run": run,
            "hits": hits[run.pk],
            "outcomes": sorted(outcomes[run.pk].items()),
            "took": run.ended_at - run.created_at if run.ended_at and run.driver != Driver.IMPORTED else None,
        }
        for run in runs
    ]


def _choices(request: PageRequest, chosen: dict[str, list[str]]) -> Json:
    """The options of the filters. Agents and tools come from the latest runs, and any other can be typed."""
    project = request.caller.project
    latest = project.invocations.order_by("-created_at", "-id")[:SUGGEST_FROM_RUNS]
    tools = Facet.objects.filter(invocation__in=latest.values("pk"), name=Facet.TOOL)
    menus: Json = {
        "state": State.choices,
        "decision": [(name, name.capitalize()) for name in filters.DECISIONS],
        "label": [(name, name.capitalize()) for name in filters.LABELS],
        "driver": Driver.choices,
    }
    return {
        "selects": [(name, menus[name], set(map(str.lower, chosen.get(name, [])))) for name in menus],
        "agents": sorted(set(latest.values_list("agent", flat=True))),
        "tools": tools.order_by("value").values_list("value", flat=True).distinct()[:200],
        "startable": sorted(startable(project)) if request.caller.may_answer else [],
    }


class StartForm(Form):
    agent = RawText()
    input = RawText()
    vars = RawText()


@page(ANSWERERS, methods=("POST",))
def start(request: PageRequest) -> HttpResponse:
    form = cleaned(StartForm(request.POST))
    text = storable(form["input"]).strip()
    lines = [line.partition("=") for line in form["vars"].splitlines() if line.strip()]
    if not all(name.strip() and equals for name, equals, _ in lines):
        raise Invalid("write one on each line, as name=value", field="variables")
    variables = {name.strip(): value.strip() for name, _, value in lines}
    run = start_agent(form["agent"], by=request.caller, input=text or None, vars=variables)
    return open_page(request, run.get_absolute_url())


class UploadForm(Form):
    format = RawText()


@page(PEOPLE, methods=("GET", "POST"))
def uploads(request: PageRequest) -> HttpResponse:
    if request.method == "POST":
        named = cleaned(UploadForm(request.POST))["format"]
        files = sorted(request.FILES.getlist("files"), key=lambda file: reading_order(file.name or ""))
        store_upload(files, format_named(named).name if named else "", by=request.caller)
        return redirect(request.path)
    latest = request.caller.project.uploads.order_by("-created_at")[:10]
    context = {"uploads": latest, "formats": sorted(formats())}
    return render(request, "find/upload_list.html" if request.htmx else "find/import.html", context)


@page(PEOPLE, model=Upload, methods=("POST",))
def stop_import(request: PageRequest, upload: Upload) -> HttpResponse:
    effects = ["The rest of its files are not read.", "The runs imported so far are kept."]
    ask_first(
        request, f"Stop importing {upload}?", effects, button="Stop the import", back=reverse("uploads")
    )
    stop_upload(upload, by=request.caller)
    return redirect("uploads")
