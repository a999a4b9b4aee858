"""The side panel's totals for a run and its descendants."""

from datetime import datetime, timedelta

from runs.conversation.values import number, rows_of, seconds_of
from runs.models import Block, Driver, Invocation, ModelCall
from runs.models.masking import unmasked
from runs.protocol.strict_json import Json
from runs.run_page.finding import last_failed_call
from runs.run_page.timeline import LANES, Span, chart, segments
from runs.run_page.window import Window, top_level_runs
from runs.workspace.history import Kind, snapshots_of

MAX_SPANS = 5_000
USAGE_FIELDS = ("input_tokens", "output_tokens", "cost")


def read_facts(window: Window) -> Json:
    run = (
        Invocation.objects.defer("input", "output", "tools", "driver_state").filter(id=window.run.id).first()
    )
    run = run or window.run
    model_calls = ModelCall.objects.filter(invocation_id__in=window.runs)
    calls = list(model_calls.values("started_at", "ended_at", *USAGE_FIELDS))
    usage = run.usage if isinstance(run.usage, dict) else {}
    totals = {}
    for name in USAGE_FIELDS:
        known = [call[name] for call in calls if call[name] is not None]
        totals[name] = sum(known) if known else number(usage.get(name))
    now = max(each.active_at for each in window.runs.values())
    spans = [] if run.driver == Driver.IMPORTED else _spans(window, calls, now)
    spent = segments(spans)
    seconds = {kind: sum(length for each, length in spent if each == kind) for kind in LANES}
    return {
        "run": run,
        "session_runs": top_level_runs(run).count(),
        "forks": run.forks.order_by("-created_at").values_list("id", "created_at")[:5],
        "has_workspace": run.driver == Driver.HOSTED and snapshots_of(run, [Kind.COPY]).exists(),
        "agents": len(window.runs),
        "steps": len(calls),
        "failed_call": last_failed_call(window.runs),
        "usage": totals,
        "seconds": seconds,
        "working": seconds["model"] + seconds["tools"],
        "waiting_since": min((hitl_request.created_at for hitl_request in window.waiting), default=None),
        "chart": chart(spent),
        "metadata": _highlights(run.metadata),
    }


def _highlights(metadata: object) -> list[tuple[str, str]]:
    """The top-level scalar values, such as a reward. The details page shows the rest."""
    pairs = metadata.items() if isinstance(metadata, dict) else ()
    return rows_of({key: value for key, value in pairs if not isinstance(value, dict | list)}, 8)


@unmasked()  # Only times are returned.
def _spans(window: Window, calls: list[Json], now: datetime) -> list[Span]:
    spans = [Span("model", call["started_at"], call["ended_at"]) for call in calls if call["ended_at"]]
    waits = window.all_requests().exclude(via="rule").values_list("created_at", "resolved_at")
    spans += [Span("people", start, end or now) for start, end in waits]
    blocks = Block.objects.filter(invocation_id__in=window.runs)
    if not calls:
        written = blocks.filter(kind__in=("text", "thinking")).values_list("created_at", "updated_at")
        spans += [Span("model", start, end) for start, end in written[:MAX_SPANS]]
    tools = blocks.filter(kind="tool_use")
    small = tools.filter(snapshot_size__lt=20_000).values_list("created_at", "updated_at", "snapshot")
    for start, end, data in small[:MAX_SPANS]:
        took = seconds_of(data)
        is_known = took is not None and took <= (end - start).total_seconds() + 86_400
        spans.append(Span("tools", end - timedelta(seconds=took or 0) if is_known else start, end))
    large = tools.filter(snapshot_size__gte=20_000).values_list("created_at", "updated_at")
    return spans + [Span("tools", start, end) for start, end in large[:MAX_SPANS]]
