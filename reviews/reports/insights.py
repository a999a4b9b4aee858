"""The figures of the insights page, in a fixed number of queries."""

import statistics
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from operator import attrgetter

from django.db.models import Case, Count, Min, QuerySet, When
from django.utils import timezone

from reviews.reports import charts
from runs.models import HitlRequest, Status, Via
from runs.models.requests import outcome_of
from runs.protocol.strict_json import Json
from runs.text import duration

OUTCOMES = ("approved", "edited", "replied", "denied", "expired", "cancelled")
TIMED_ANSWERS = 5_000
TOP = 12
WAITS = {10: "10 s", 60: "1 min", 300: "5 min", 900: "15 min", 3_600: "1 h", 14_400: "4 h", 86_400: "1 d"}


@dataclass(frozen=True)
class Period:
    label: str
    steps: int
    step: timedelta

    def ago(self, steps: int) -> str:
        hours = self.step * steps // timedelta(hours=1)
        if self.step * self.steps <= timedelta(days=1) or hours < 24:
            return f"{hours} h ago" if hours else "now"
        return f"{hours // 24} d {hours % 24} h ago".replace(" 0 h", "")


PERIODS = {
    "24h": Period("24 hours", 24, timedelta(hours=1)),
    "7d": Period("7 days", 28, timedelta(hours=6)),
    "30d": Period("30 days", 30, timedelta(days=1)),
    "90d": Period("90 days", 30, timedelta(days=3)),
}


@dataclass(frozen=True)
class ResolvedCount:
    """How many requests had the same outcome in one step of the period."""

    step: int
    agent: str
    tool: str
    outcome: str
    resolver: str
    count: int


def insights(requests: QuerySet[HitlRequest], period: Period) -> Json:
    now = timezone.now()
    starts = [now - period.step * (period.steps - step) for step in range(period.steps)]
    resolved = requests.filter(resolved_at__gte=starts[0])
    closed = _count_resolved(resolved, starts)
    waiting = requests.filter(status=Status.PENDING).aggregate(count=Count("*"), oldest=Min("created_at"))
    opened = requests.filter(created_at__gte=starts[0]).values_list(_step("created_at", starts))
    by_resolver = {resolver: [0] * period.steps for resolver in ("by people", "by rules", "otherwise")}
    for each in closed:
        by_resolver[each.resolver][each.step] += each.count
    backlog = _backlog(waiting["count"], dict(opened.annotate(count=Count("*"))), by_resolver)

    names = [period.ago(period.steps - step - 1) for step in range(period.steps)]
    marks = range(0, period.steps + 1, 4 if period.steps == 28 else period.steps // 6)
    axis = {mark / period.steps: period.ago(period.steps - mark).removesuffix(" ago") for mark in marks}
    return _time_to_answer(resolved) | {
        "waiting": waiting,
        "closed": sum(each.count for each in closed),
        "expired": sum(each.count for each in closed if each.outcome == "expired"),
        "rules_share": _rules_share(closed),
        "backlog": charts.columns(names, {"waiting": backlog}, axis),
        "deciders": charts.columns(names, by_resolver, axis),
        "by_tool": _outcomes(closed, attrgetter("tool")),
        "by_agent": _outcomes(closed, attrgetter("agent")),
    }


def _step(column: str, starts: list[datetime]) -> Case:
    # Truncating dates would call into Python for each row on SQLite.
    return Case(*(When(**{f"{column}__gte": start}, then=step) for step, start in [*enumerate(starts)][::-1]))


def _count_resolved(resolved: QuerySet[HitlRequest], starts: list[datetime]) -> list[ResolvedCount]:
    columns = ("agent", "tool_name", "status", "decision", "edited", "via")
    groups = resolved.values_list(_step("resolved_at", starts), *columns)
    return [
        ResolvedCount(step, agent, tool, outcome_of(status, decision, edited), _resolver(status, via), count)
        for step, agent, tool, status, decision, edited, via, count in groups.annotate(count=Count("*"))
    ]


def _resolver(status: str, via: str) -> str:
    if status != Status.ANSWERED or via == Via.CALLBACK:
        return "otherwise"
    return "by rules" if via == Via.RULE else "by people"


def _rules_share(closed: list[ResolvedCount]) -> float | None:
    """The share that rules decided. Expired and cancelled requests are not counted."""
    decided = sum(each.count for each in closed if each.resolver != "otherwise")
    return sum(each.count for each in closed if each.resolver == "by rules") / decided if decided else None


def _backlog(waiting_now: int, opened: dict[int, int], closed: dict[str, list[int]]) -> list[int]:
    """How many requests were waiting at the end of each step, computed backwards from now."""
    backlog = [waiting_now]
    for step, counts in [*enumerate(zip(*closed.values(), strict=True))][:0:-1]:
        backlog.append(backlog[-1] - opened.get(step, 0) + sum(counts))
    return [max(count, 0) for count in reversed(backlog)]


def _time_to_answer(resolved: QuerySet[HitlRequest]) -> Json:
    answered = resolved.filter(status=Status.ANSWERED, via__in=(Via.PERSON, Via.BULK))
    times = answered.order_by("-resolved_at").values_list("created_at", "resolved_at")[:TIMED_ANSWERS]
    waits = sorted((end - start).total_seconds() for start, end in times if end)
    counts = Counter(bisect_left([*WAITS], wait) for wait in waits)
    names = [*(f"up to {label}" for label in WAITS.values()), "longer"]
    axis = {(position + 1) / len(names): label for position, label in enumerate(WAITS.values())}
    return {
        "timed": len(waits),
        "median": duration(statistics.median(waits)) if waits else None,
        "slowest_tenth": duration(waits[len(waits) * 9 // 10]) if waits else None,
        "waits": charts.columns(names, {"answers": [counts[each] for each in range(len(names))]}, axis),
    }


def _outcomes(closed: list[ResolvedCount], key: Callable[[ResolvedCount], str]) -> Json:
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for each in closed:
        groups[key(each)][each.outcome] += each.count
    busiest = sorted(groups.items(), key=lambda group: (-group[1].total(), group[0]))
    rows = [
        {
            "name": name,
            "total": counts.total(),
            "counts": [counts[outcome] for outcome in OUTCOMES],
            "bars": charts.shares({outcome: counts[outcome] for outcome in OUTCOMES}),
            "rules_share": _rules_share([each for each in closed if key(each) == name]),
        }
        for name, counts in busiest[:TOP]
    ]
    return {"rows": rows, "more": len(busiest) - len(rows)}
