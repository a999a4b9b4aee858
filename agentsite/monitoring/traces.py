"""OpenTelemetry traces, in the GenAI conventions.

A run may wait for days and change process, so no span is held open: its trace is built from its rows when it
ends. Spans carry names, times and token counts, never messages or arguments.
"""

import os
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from celery import shared_task
from django.conf import settings
from django.db import connection

from runs.actions.scheduling import send_task
from runs.importers.traces.receiving import OWN_SCOPE
from runs.models import Invocation, State
from runs.models.blocks import with_data
from runs.models.invocations import RECORDED

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Span


def export_later(run: Invocation) -> None:
    if settings.SAYSO_TRACES and run.parent_id is None and run.driver not in RECORDED:
        send_task("agentsite.export_trace", str(run.id))


@shared_task(name="agentsite.export_trace")
def export_trace(invocation_id: str) -> None:
    try:
        for run in Invocation.objects.filter(id=invocation_id):
            _trace_run(run, None)
    finally:
        connection.close()
    _provider().force_flush()


def _trace_run(run: Invocation, parent: "Span | None") -> None:
    attributes: dict[str, Any] = {
        "gen_ai.agent.name": run.agent,
        "gen_ai.conversation.id": str(run.session_id),
        "sayso.run.id": str(run.id),
        "sayso.run.state": run.state,
        "error.type": "run_failed" if run.state == State.FAILED else None,
    }
    span = _span("invoke_agent", run.agent, parent, run.created_at, run.ended_at, attributes)
    for call in run.model_calls.defer("context"):
        attributes = {
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": call.model,
            "gen_ai.usage.input_tokens": call.input_tokens,
            "gen_ai.usage.output_tokens": call.output_tokens,
            "gen_ai.response.finish_reasons": [call.finish_reason] if call.finish_reason else None,
            "error.type": "model_error" if call.error else None,
        }
        _span("chat", call.model, span, call.started_at, call.ended_at, attributes)
    for block in with_data(run.blocks.filter(kind="tool_use")):
        name, status, duration_ms = (block.data.get(key) for key in ("name", "status", "duration_ms"))
        if status not in ("denied", "skipped"):
            # The block begins when the model asks, which may be long before a person lets the tool start.
            is_timed = isinstance(duration_ms, int | float) and 0 <= duration_ms < 1e12
            start = (
                block.updated_at - timedelta(milliseconds=duration_ms or 0) if is_timed else block.created_at
            )
            attributes = {
                "gen_ai.tool.name": str(name),
                "gen_ai.tool.call.id": str(block.data.get("call_id", block.block_id)),
                "error.type": "tool_error" if status == "failed" else None,
            }
            _span("execute_tool", str(name), span, start, block.updated_at, attributes)
    for hitl_request in run.requests.all():
        attributes = {
            "sayso.request.outcome": hitl_request.outcome,
            "sayso.request.via": hitl_request.via,
            "gen_ai.tool.name": hitl_request.tool_name,
        }
        opened, resolved = hitl_request.created_at, hitl_request.resolved_at
        _span("wait_for_human", hitl_request.hitl_type, span, opened, resolved, attributes)
    for child in run.children.all():
        _trace_run(child, span)


def _span(
    operation: str,
    subject: str,
    parent: "Span | None",
    start: datetime,
    end: datetime | None,
    attributes: dict[str, Any],
) -> "Span":
    from opentelemetry import context, trace

    tracer = _provider().get_tracer(OWN_SCOPE)
    known = {name: value for name, value in attributes.items() if value not in (None, "")}
    span = tracer.start_span(
        f"{operation} {subject}",
        trace.set_span_in_context(parent) if parent else context.Context(),
        trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        {"gen_ai.operation.name": operation} | known,
        start_time=int(start.timestamp() * 1e9),
    )
    if attributes.get("error.type"):
        span.set_status(trace.StatusCode.ERROR)
    span.end(int((end or start).timestamp() * 1e9))
    return span


@cache
def _provider() -> "TracerProvider":
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(
        resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "sayso")})
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=50_000))
    return provider
