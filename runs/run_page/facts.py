"""What a run and its descendants add up to."""

from datetime import datetime, timedelta
from typing import Any

from runs.conversation.values import number, rows_of, seconds_of
from runs.models import Block, Driver, HitlRequest, Invocation, ModelCall
from runs.models.masking import unmasked
from runs.protocol.strict_json import Json
from runs.run_page.finding import last_failed_call
from runs.run_page.timeline import Span, chart, segments
from runs.run_page.window import Window

MOST_SPANS = 5_000


def read_facts(scene: Window) -> Json:
    run = Invocation.objects.defer("input", "output", "tools", "driver_state").filter(id=scene.run.id).first()
    run = run or scene.run
    calls = list(
        ModelCall.objects.filter(invocation_id__in=scene.runs).values_list(
            "started_at", "ended_at", "input_tokens", "output_tokens", "cost"
        )
    )
    usage = run.usage if isinstance(run.usage, dict) else {}
    totals = {name: number(usage.get(name)) for name in ("input_tokens", "output_tokens", "cost")}
    columns: list[tuple[Any, ...]] = list(zip(*calls, strict=True))[2:]
    for name, column in zip(totals, columns, strict=False):
        if known := [value for value in column if value is not None]:
            totals[name] = sum(known)
    now = max(each.active_at for each in scene.runs.values())
    spans = [] if run.driver == Driver.IMPORTED else _spans(scene, [call[:2] for call in calls], now)
    spent = segments(spans)
    seconds = {
        kind: sum(length for each, length in spent if each == kind) for kind in ("model", "tools", "people")
    }
    return {
        "run": run,
        "session_runs": Invocation.objects.filter(session_id=run.session_id, parent=None).count(),
        "forks": run.forks.order_by("-created_at").values_list("id", "created_at")[:5],
        "agents": len(scene.runs),
        "steps": len(calls),
        "failed_call": last_failed_call(scene.runs),
        "usage": totals,
        "seconds": seconds,
        "working": seconds["model"] + seconds["tools"],
        "waiting_since": min((hitl_request.created_at for hitl_request in scene.waiting), default=None),
        "chart": chart(spent),
        "metadata": _highlights(run.metadata),
    }


def _highlights(metadata: object) -> list[tuple[str, str]]:
    """The short values at its top, such as a reward. The run's details have the rest."""
    pairs = metadata.items() if isinstance(metadata, dict) else ()
    return rows_of({key: value for key, value in pairs if not isinstance(value, dict | list)}, 8)


@unmasked()  # It gives only times.
def _spans(scene: Window, calls: list[tuple[datetime, datetime | None]], now: datetime) -> list[Span]:
    spans = [Span("model", start, end) for start, end in calls if end]
    waits = HitlRequest.objects.filter(invocation_id__in=scene.runs).exclude(via="rule")
    spans += [
        Span("people", start, end or now) for start, end in waits.values_list("created_at", "resolved_at")
    ]
    blocks = Block.objects.filter(invocation_id__in=scene.runs)
    if not calls:
        written = blocks.filter(kind__in=("text", "thinking")).values_list("created_at", "updated_at")
        spans += [Span("model", start, end) for start, end in written[:MOST_SPANS]]
    tools = blocks.filter(kind="tool_use")
    small = tools.filter(snapshot_size__lt=20_000).values_list("created_at", "updated_at", "snapshot")
    for start, end, data in small[:MOST_SPANS]:
        took = seconds_of(data)
        is_known = took is not None and took <= (end - start).total_seconds() + 86_400
        spans.append(Span("tools", end - timedelta(seconds=took or 0) if is_known else start, end))
    large = tools.filter(snapshot_size__gte=20_000).values_list("created_at", "updated_at")
    return spans + [Span("tools", start, end) for start, end in large[:MOST_SPANS]]
