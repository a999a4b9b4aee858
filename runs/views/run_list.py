"""The run list, and starting a run from it."""

from collections import Counter, defaultdict
from urllib.parse import urlencode, urlsplit
from uuid import UUID

from django.db.models import Count, Value
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django_htmx.http import HttpResponseClientRedirect, push_url

from runs.api.base import Paging, paginate
from runs.models import Driver, HitlRequest, Invocation, Project, State
from runs.models.access import ANSWERERS, PEOPLE
from runs.models.invocations import note_working_members
from runs.models.search import Facet
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json, storable
from runs.search import filters
from runs.search.hits import find_hits
from runs.starting import start_agent, startable
from runs.views.pages import PageRequest, page

PAGE_SIZE = 50
SUGGEST_FROM_RUNS = 500
LARGE_COLUMNS = ("input", "output", "error", "vars", "tools", "driver_state")


@page(PEOPLE)
def run_list(request: PageRequest) -> HttpResponse:
    chosen = filters.chosen_filters(request.GET)
    cursor = request.GET.get("cursor") or None
    query = urlencode(chosen, doseq=True)
    here = "&".join(filter(None, [query, cursor and urlencode({"cursor": cursor})]))
    context: Json = {
        "chosen": chosen,
        "query": query,
        "cursor": cursor,
        "here": f"/runs/{'?' * bool(here)}{here}",
    }
    try:
        runs = filters.filter_runs(request.caller.project, chosen, request.caller).defer(*LARGE_COLUMNS)
        paging = Paging(cursor=cursor, limit=PAGE_SIZE)
        context |= paginate(
            runs, paging, ("-created_at", "-id"), lambda found: _rows(found, chosen), size=Value(0)
        )
    except Invalid as error:
        context["error"] = error
    status = 422 if "error" in context else 200
    if not request.htmx:
        return render(request, "find/runs.html", context | _choices(request), status=status)
    response = render(request, "find/run_results.html", context, status=status)
    is_new_view = "filters" in request.headers.get("HX-Source", "")
    if is_new_view and urlsplit(request.htmx.current_url or "").query != here:
        push_url(response, context["here"])
    return response


def _rows(runs: list[Invocation], chosen: dict[str, list[str]]) -> list[Json]:
    note_working_members(runs)
    hits = find_hits(runs, filters.search_terms(chosen.get("q", [""])[0]))
    outcomes: dict[UUID, Counter[str]] = defaultdict(Counter)
    asked = HitlRequest.objects.filter(invocation__in=runs).values(
        "invocation", "status", "decision", "edited"
    )
    for group in asked.annotate(count=Count("pk")).order_by():
        outcome = HitlRequest(
            status=group["status"], decision=group["decision"], edited=group["edited"]
        ).outcome
        outcomes[group["invocation"]][outcome] += group["count"]
    return [
        {
            "run": run,
            "hits": hits[run.pk],
            "outcomes": sorted(outcomes[run.pk].items()),
            "took": run.ended_at - run.created_at if run.ended_at and run.driver != Driver.IMPORTED else None,
        }
        for run in runs
    ]


def _choices(request: PageRequest) -> Json:
    project = request.caller.project
    return _suggestions(project) | {
        "selects": [
            ("state", State.choices),
            ("decision", [(name, name.capitalize()) for name in filters.DECISIONS]),
            ("label", [(name, name.capitalize()) for name in filters.LABELS]),
            ("driver", Driver.choices),
        ],
        "startable": sorted(startable(project)) if request.caller.may_answer else [],
    }


def _suggestions(project: Project) -> Json:
    """Names from the latest runs. Any other can be typed."""
    latest = project.invocations.order_by("-created_at", "-id")[:SUGGEST_FROM_RUNS]
    tools = Facet.objects.filter(invocation__in=latest.values("pk"), name=Facet.TOOL)
    return {
        "agents": sorted(set(latest.values_list("agent", flat=True))),
        "tools": tools.order_by("value").values_list("value", flat=True).distinct()[:200],
    }


@page(ANSWERERS, methods=("POST",))
def start(request: PageRequest) -> HttpResponse:
    text = storable(request.POST.get("input", "")).replace("\r\n", "\n").strip()
    lines = [line.partition("=") for line in request.POST.get("vars", "").splitlines() if line.strip()]
    if not all(name.strip() and equals for name, equals, _ in lines):
        raise Invalid("write one on each line, as name=value", field="variables")
    variables = {name.strip(): value.strip() for name, _, value in lines}
    run = start_agent(request.POST.get("agent", ""), by=request.caller, input=text or None, vars=variables)
    return (HttpResponseClientRedirect if request.htmx else redirect)(run.get_absolute_url())
