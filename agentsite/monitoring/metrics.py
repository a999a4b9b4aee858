"""Prometheus metrics. They are read from the database, so any one process reports for all."""

from collections.abc import Iterator
from datetime import timedelta
from statistics import quantiles
from typing import Any

from django.conf import settings
from django.db.models import Count, Min
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from agentsite.monitoring.health import count_workers
from runs.api.base import error_response
from runs.models import Caller, Project, Status
from runs.models.invocations import UNFINISHED
from runs.protocol.errors import Forbidden, Unauthenticated

RESUME_WINDOW = timedelta(minutes=15)


def metrics(request: HttpRequest) -> HttpResponse:
    from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if settings.SAYSO_METRICS_TOKEN and constant_time_compare(token, settings.SAYSO_METRICS_TOKEN):
        projects = list(Project.objects.order_by("slug"))
    elif (caller := Caller.for_token(token)) is None:
        return error_response(
            Unauthenticated("Send SAYSO_METRICS_TOKEN, or an admin's token, as a bearer token.")
        )
    elif not caller.is_admin:
        return error_response(Forbidden("Only an admin's token may read a project's metrics."))
    else:
        projects = [caller.project]
    return HttpResponse(generate_latest(Collector(projects)), CONTENT_TYPE_LATEST)  # type: ignore[arg-type]


class Collector:
    def __init__(self, projects: list[Project]) -> None:
        self.projects = projects

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge

        backlog = Gauge("sayso_requests_pending", "Requests that wait for an answer.", labels=["project"])
        oldest = Gauge("sayso_oldest_wait_seconds", "The oldest pending request's age.", labels=["project"])
        runs = Gauge("sayso_runs", "Unfinished runs.", labels=["project", "state"])
        resume = Gauge(
            "sayso_resume_seconds",
            "Time from an answer to its delivery, in the last 15 minutes.",
            labels=["project", "quantile"],
        )
        expired = Counter(
            "sayso_lapsed_leases", "Expired leases of dead or frozen workers.", labels=["project"]
        )
        now = timezone.now()
        for project in self.projects:
            pending = project.requests.filter(status=Status.PENDING).aggregate(
                count=Count("id"), since=Min("created_at")
            )
            backlog.add_metric([project.slug], pending["count"])
            oldest.add_metric([project.slug], (now - (pending["since"] or now)).total_seconds())
            for state in UNFINISHED:
                runs.add_metric([project.slug, state], project.invocations.filter(state=state).count())
            for quantile, seconds in _resume_times(project).items():
                resume.add_metric([project.slug, quantile], seconds)
            expired.add_metric(
                [project.slug], project.audit_entries.filter(action="run.lease_lapsed").count()
            )
        yield from (backlog, oldest, runs, resume, expired)
        yield Gauge("sayso_workers", "Workers that are alive.", value=count_workers() or 0)


def _resume_times(project: Project) -> dict[str, float]:
    recent = project.requests.filter(resolved_at__gte=timezone.now() - RESUME_WINDOW, status=Status.ANSWERED)
    moments = recent.order_by("-resolved_at").values_list("resolved_at", "delivered_at")[:1000]
    seconds = [
        (delivered - resolved).total_seconds() for resolved, delivered in moments if resolved and delivered
    ]
    if not seconds:
        return {}
    cuts = quantiles(seconds * 2 if len(seconds) == 1 else seconds, n=20, method="inclusive")
    return {"0.5": cuts[9], "0.95": cuts[18]}
