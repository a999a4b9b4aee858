from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.model import Turn
from tests.support.processes import until
from tests.support.receiver import Receiver

AGENTS = '''
from runs.agent import Agent, tool

@tool(requires_permission=True)
def refund(order_id: str) -> str:
    """Refund an order."""
    return "refunded"

support = Agent(name="support", tools=[refund])
'''


def test_an_ended_run_becomes_one_trace_without_its_content(site, model, admin):
    model.play(Turn(calls=[("refund", {"order_id": "A-1042"})]), Turn("Done."))
    with Receiver() as collector:
        site.env |= {"SAYSO_TRACES": "1", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        api = site.agents(AGENTS).start().api(admin)
        api.post("/invocations", json={"agent": "support", "input": "Refund A-1042."})
        (request,) = until(lambda: api.get("/requests").json()["items"])
        api.post(f"/requests/{request['hitl_id']}/answer", json={"decision": "approve"})

        def whole_trace():
            batches = [ExportTraceServiceRequest.FromString(body) for _, body in collector.posts]
            spans = [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]
            return len(spans) >= 5 and spans

        root, *inner = until(whole_trace)

    assert root.name == "invoke_agent support"
    assert [span.name for span in inner] == [
        "chat scripted",
        "chat scripted",
        "execute_tool refund",
        "wait_for_human permission",
    ]
    assert {(span.trace_id, span.parent_span_id) for span in inner} == {(root.trace_id, root.span_id)}
    assert "gen_ai.usage.output_tokens" in {attribute.key for attribute in inner[0].attributes}
    assert inner[2].start_time_unix_nano >= inner[3].end_time_unix_nano
    assert not any(b"A-1042" in body for _, body in collector.posts)
