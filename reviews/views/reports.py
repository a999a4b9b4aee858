"""The insights page, and the audit log with its exports."""

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone

from reviews.reports.audit import AuditFilter, actions_by_kind, as_csv, as_jsonl
from reviews.reports.insights import OUTCOMES, PERIODS, insights
from reviews.screening.agreement import screening_figures
from reviews.views.downloads import download
from runs.actions.audit import audit
from runs.models import AuditEntry, HitlRequest, Invocation
from runs.models.access import ADMINS, ANSWERERS
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.form_base import cleaned
from runs.views.pages import PageRequest, page

PER_PAGE = 50
FORMATS = {"csv": (as_csv, "text/csv; charset=utf-8"), "jsonl": (as_jsonl, "application/x-ndjson")}
VERBS = {"approve": "approved", "deny": "denied", "respond": "replied"}


@page(ADMINS)
def audit_page(request: PageRequest) -> HttpResponse:
    project, form = request.caller.project, AuditFilter(request.GET)
    entries = list(form.entries(project)[: PER_PAGE + 1])
    context = {
        "form": form,
        "rows": _rows(entries[:PER_PAGE]),
        "older": entries[PER_PAGE - 1].pk if len(entries) > PER_PAGE else None,
        "kinds": actions_by_kind(project),
        "is_filtered": any(request.GET.get(name) for name in form.fields),
    }
    return render(request, "audit/list.html", context, status=422 if form.errors else 200)


def _rows(entries: list[AuditEntry]) -> list[Json]:
    """Each entry, with links to those of its subjects that still exist."""
    run_ids = {entry.invocation_id for entry in entries if entry.invocation_id}
    runs = set(Invocation.objects.filter(pk__in=run_ids).values_list("pk", flat=True))
    requests = HitlRequest.objects.filter(invocation__in=runs, hitl_id__in=[each.subject for each in entries])
    urls = {each.hitl_id: each.get_absolute_url() for each in requests.only("hitl_id")}
    return [
        {
            "entry": entry,
            "subject": (entry.action.startswith("request.") and entry.detail.get("tool")) or entry.subject,
            "url": entry.action.startswith("request.") and urls.get(entry.subject),
            "has_run": entry.invocation_id in runs,
            "outcome": _outcome(entry),
        }
        for entry in entries
    ]


def _outcome(entry: AuditEntry) -> str:
    verb = VERBS.get(entry.detail.get("decision"), "") if entry.action == "request.answered" else ""
    # In a quorum, an earlier approver made the edit and has an entry of their own.
    is_own_edit = "after" in entry.detail and not entry.detail.keys() & {"edited_by", "approvers"}
    return "edited" if verb == "approved" and is_own_edit else verb


@page(ADMINS, model=AuditEntry)
def entry_detail(request: PageRequest, entry: AuditEntry) -> HttpResponse:
    other_detail = dict(entry.detail)
    has_change = {"before", "after"} <= other_detail.keys()
    change = {name: other_detail.pop(name) for name in ("before", "after")} if has_change else None
    context = {"entry": entry, "change": change, "other_detail": other_detail}
    return render(request, "audit/detail.html", context)


@page(ADMINS)
def export(request: PageRequest, format: str) -> HttpResponseBase:
    form = AuditFilter(request.GET)
    filters = {name: str(value) for name, value in cleaned(form).items() if value}
    audit("audit.exported", format, by=request.caller, filters=filters)
    write, content_type = FORMATS[format]
    name = f"audit-{request.caller.project.slug}.{format}"
    return download(request, write(form.entries(request.caller.project)), name, content_type)


@page(ANSWERERS)
def insights_page(request: PageRequest) -> HttpResponse:
    period = PERIODS.get(request.GET.get("period", "7d"))
    if period is None:
        raise Invalid(f"must be one of: {', '.join(PERIODS)}", field="period")
    columns = {"agent": "agent", "tool": "tool_name"}
    only = {column: request.GET[name] for name, column in columns.items() if request.GET.get(name)}
    requests = request.caller.project.requests.filter(**only)
    figures = insights(requests, period) | {
        "screening": screening_figures(requests, timezone.now() - period.step * period.steps),
        "suspended_rules": request.caller.project.rules.exclude(suspended_at=None),
    }
    context = {"periods": PERIODS, "period": period, "outcomes": OUTCOMES, "only": only}
    return render(request, "insights/page.html", figures | context)
