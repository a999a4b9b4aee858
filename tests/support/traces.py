"""Sample spans in OTLP's JSON form, and what became of them."""

import base64
import json
from datetime import timedelta

from django.db.models import F
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from runs.importers.traces.building import build_due_traces
from runs.models import Invocation, Trace
from runs.models.blocks import with_data
from runs.protocol.chat import arguments_of
from runs.protocol.values import decoded

TRACE = "5b8efff798038103d269b633813fc60c"
START = 1_790_000_000  # In seconds.
ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}}


def value_of(value):
    if type(value) is int:
        return {"intValue": str(value)}
    return {"stringValue": value if isinstance(value, str) else json.dumps(value)}


def span(number, parent, start, end, attributes=None, *, name="work", trace=TRACE, error=None, **more):
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str((START + start) * 10**9),
        "endTimeUnixNano": str((START + end) * 10**9),
        "attributes": [
            {"key": k, "value": value_of(v)} for k, v in (attributes or {}).items() if v is not None
        ],
        "status": {"code": 2, "message": error} if error else {},
        **more,
    }


def body(*spans, scope="sample", service="shop"):
    resource = {"attributes": [{"key": "service.name", "value": value_of(service)}]}
    return {
        "resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": {"name": scope}, "spans": spans}]}]
    }


def as_protobuf(request):
    request = json.loads(json.dumps(request))
    for group in request["resourceSpans"]:
        for each in (each for scoped in group["scopeSpans"] for each in scoped["spans"]):
            for key in each.keys() & {"traceId", "spanId", "parentSpanId"}:
                each[key] = base64.b64encode(bytes.fromhex(each[key])).decode()
    return ParseDict(request, ExportTraceServiceRequest()).SerializeToString()


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def asks(*calls):
    parts = [{"type": "tool_call", "id": id, "name": name, "arguments": given} for id, name, given in calls]
    return {"role": "assistant", "parts": parts}


def results(**by_id):
    parts = [{"type": "tool_call_response", "id": id, "response": each} for id, each in by_id.items()]
    return {"role": "tool", "parts": parts}


def chat(number, parent, start, given, reply, more=None, *, end=None, **options):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "scripted",
        "gen_ai.input.messages": given,
        "gen_ai.output.messages": reply and [reply],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 2,
    }
    return span(number, parent, start, end or start + 1, attributes | (more or {}), **options)


def tool(number, parent, start, call, result, *, end=None, **options):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.call.id": call[0],
        "gen_ai.tool.name": call[1],
        "gen_ai.tool.call.arguments": call[2],
        "gen_ai.tool.call.result": result,
    }
    return span(number, parent, start, end or start + 1, attributes, **options)


def agent_span(number, parent, start, end, name, more=None, **options):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return span(number, parent, start, end, attributes | (more or {}), **options)


LOOKUP, AUDIT = ("c1", "lookup", {"order_id": "A-1"}), ("c2", "audit", {"order_id": "A-1"})
REFUND = ("c3", "refund", {"order_id": "A-1", "amount": 20})
ASKED = [text("system", "You handle refunds."), text("user", "Refund 20 on A-1.")]
CHECKED = [*ASKED, asks(LOOKUP, AUDIT), results(c1={"total": 48}, c2="No fraud.")]
REFUNDED = [*CHECKED, asks(REFUND), results(c3="The bank is closed.")]


def refund_spans():
    """In the order of their ends. The tool `audit` runs an agent of its own, and `refund` fails."""
    tools = {"gen_ai.tool.definitions": [{"type": "function", "name": "lookup", "parameters": ORDER}]}
    totals = {"gen_ai.conversation.id": "ticket-7", "gen_ai.usage.input_tokens": 40}
    return [
        chat(2, 1, 1, ASKED, asks(LOOKUP, AUDIT), tools),
        tool(3, 1, 2, LOOKUP, {"total": 48}),
        chat(6, 5, 4, [text("user", "Audit A-1.")], text("assistant", "No fraud.")),
        agent_span(5, 4, 3, 6, "auditor"),
        tool(4, 1, 2, AUDIT, "No fraud.", end=7),
        chat(8, 7, 8, CHECKED, asks(REFUND), tools),
        tool(9, 7, 9, REFUND, None, error="The bank is closed."),
        span(7, 1, 8, 10, name="step"),
        chat(10, 1, 11, REFUNDED, text("assistant", "Try tomorrow."), tools),
        agent_span(1, 0, 0, 13, "support", totals),
    ]


def post(member, data, content_type="application/json", **headers):
    data = data if isinstance(data, bytes) else json.dumps(data)
    return member.api.client.generic("POST", "/v1/traces", data, content_type, headers=headers)


def send(member, *spans, **options):
    response = post(member, body(*spans, **options))
    assert (response.status_code, response.json()) == (200, {})


def top_run():
    return Invocation.objects.get(parent=None)


def wait(minutes):
    """The sweep, as if so much time had passed."""
    passed = timedelta(minutes=minutes)
    Trace.objects.update(received_at=F("received_at") - passed, due_at=F("due_at") - passed)
    build_due_traces()


def brief(message):
    """A message as its role, then its text or its calls."""
    calls = [(call["function"]["name"], arguments_of(call)) for call in message.get("tool_calls", ())]
    return message["role"], calls or decoded(message["content"])


def said(run):
    return [brief(message.body) for message in run.messages.order_by("index")]


def shown(run, kind):
    return [block.data for block in with_data(run.blocks.filter(kind=kind).order_by("first_seq"))]


def everything(run):
    """All that a run shows and exports, without its ids."""
    names = "agent state model input output error title tools usage created_at ended_at parent_block_id"
    calls = run.model_calls.order_by("step")
    blocks = with_data(run.blocks.order_by("first_seq"))
    return {
        "run": [getattr(run, name) for name in names.split()] + [run.session.key],
        "messages": [
            (m.body, m.is_context, m.block_id, m.created_at) for m in run.messages.order_by("index")
        ],
        "calls": [
            (c.step, c.messages_given(), c.reply and c.reply.index, c.started_at, c.error) for c in calls
        ],
        "blocks": [(b.block_id, b.kind, b.parent_id, b.data, b.created_at, b.updated_at) for b in blocks],
        "children": [everything(child) for child in run.children.order_by("created_at", "parent_block_id")],
    }
