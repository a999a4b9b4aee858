"""`POST /v1/traces`: the encodings, the replies, and whose spans are kept."""

import gzip
import json
import subprocess
import sys

import pytest
from django.db import OperationalError, connection
from django.test import Client
from google.rpc.status_pb2 import Status
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from runs.actions.retention import cutoff_for, delete_run, prune
from runs.importers.traces import building, receiving
from runs.importers.traces.otlp import PROTOBUF
from runs.models import Caller, Invocation, RemoteAgent, Trace, TracePart, TraceSpan
from runs.protocol import limits
from tests.support.people import Member
from tests.support.processes import ROOT
from tests.support.traces import (
    ASKED,
    AUDIT,
    CHECKED,
    LOOKUP,
    as_protobuf,
    asks,
    body,
    chat,
    everything,
    post,
    refund_spans,
    said,
    send,
    span,
    text,
    top_run,
    wait,
)

HELLO = text("assistant", "Hello.")


def test_every_encoding_gives_the_same_run(agent, admin):
    request, seen = body(*refund_spans()), []
    upper = json.dumps(request).replace(
        "5b8efff798038103d269b633813fc60c", "5B8EFFF798038103D269B633813FC60C"
    )
    for data, content_type, reply in [
        (json.dumps(request).encode(), "application/json", b"{}"),
        (upper.encode(), "application/json; charset=utf-8", b"{}"),
        (as_protobuf(request), PROTOBUF, b""),
    ]:
        for encoding, encoded in (("identity", data), ("gzip", gzip.compress(data))):
            response = post(agent, encoded, content_type, content_encoding=encoding)
            assert (response.status_code, response.content) == (200, reply)
            assert response["Content-Type"] == content_type.partition(";")[0]
            seen.append(everything(top_run()))
            delete_run(top_run(), by=admin.caller)
    assert len(seen[0]["messages"]) == 8
    assert all(each == seen[0] for each in seen)
    assert not (Trace.objects.exists() or TraceSpan.objects.exists() or TracePart.objects.exists())


def test_an_empty_request_succeeds(agent):
    assert post(agent, {}).json() == {}
    empty = agent.api.client.generic("POST", "/v1/traces", CONTENT_TYPE=PROTOBUF)
    assert (empty.status_code, empty.content) == (200, b"")


@pytest.mark.parametrize(
    ("data", "content_type", "encoding", "status", "cause"),
    [
        (b"{", "application/json", "", 400, "is not JSON"),
        (b"[1]", "application/json", "", 400, "body: expected an object"),
        (b'{"resourceSpans": 3}', "application/json", "", 400, "resourceSpans: expected a list"),
        (b"[" * 100_000, "application/json", "", 400, "nests deeper"),
        (b"\x0a\xff\xff", PROTOBUF, "", 400, "is not OTLP traces in protobuf"),
        (b"plain", PROTOBUF, "gzip", 400, "cannot be unzipped"),
        (gzip.compress(b"{}")[:-5], "application/json", "gzip", 400, "cannot be unzipped"),
        (gzip.compress(b" " * 2**20) * 4_000, PROTOBUF, "gzip", 413, "larger than 32 MiB once unzipped"),
        (b"{}", "application/json", "br", 415, "must be gzip"),
        (b"{}", "text/plain", "", 415, "must be application/x-protobuf or application/json"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_is_a_status_in_the_requests_type(agent, data, content_type, encoding, status, cause):
    response = post(agent, data, content_type, content_encoding=encoding)
    assert response.status_code == status
    is_protobuf = content_type == PROTOBUF
    assert cause in (
        Status.FromString(response.content).message if is_protobuf else response.json()["message"]
    )


def test_bad_spans_are_counted_and_the_others_kept(agent, monkeypatch):
    monkeypatch.setattr(limits, "STEPS_PER_TRACE", 1)
    request = body(chat(1, 0, 0, ASKED, HELLO), span(0, 0, 0, 1), chat(2, 1, 2, ASKED, HELLO))
    partial = post(agent, request).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "2"
    assert "spanId: must be 16 hex digits" in partial["errorMessage"]
    assert "limit of 1 model and tool spans" in partial["errorMessage"]
    reply = ExportTraceServiceResponse.FromString(post(agent, as_protobuf(request), PROTOBUF).content)
    assert reply.partial_success.rejected_spans == 2
    assert said(top_run())[-1] == ("assistant", "Hello.")

    monkeypatch.setattr(limits, "SPANS_PER_BATCH", 2)
    assert post(agent, request).status_code == 413


def test_a_wrong_address_tells_the_exporter_what_to_set(db):
    client = Client(enforce_csrf_checks=True)
    wrong = ("/v1/traces/", "/v1/traces/v1/traces", "/api/v1/traces", "/api/v1/v1/traces", "/v1/trace")
    advice = dict.fromkeys(wrong, "OTEL_EXPORTER_OTLP_ENDPOINT to the site's root")
    advice |= {"/v1/logs": "OTEL_LOGS_EXPORTER=none", "/v1/traces/v1/metrics": "OTEL_METRICS_EXPORTER=none"}
    for path, setting in advice.items():
        reply = client.post(path, {}, "application/json")
        assert (reply.status_code, setting in reply.json()["message"]) == (404, True), path
    for path, setting in (advice | dict.fromkeys(("/", "/traces"), "must end in /v1/traces")).items():
        reply = client.post(path, b"\n\0", PROTOBUF)
        assert (reply.status_code, setting in Status.FromString(reply.content).message) == (404, True), path
    assert client.post("/", {}, "application/json", headers={"User-Agent": "OTel-OTLP-Exporter"}).json()
    assert "Reload the page" in client.post("/").text


def test_a_wrong_host_name_tells_the_exporter_what_to_set(client, db, settings):
    settings.ALLOWED_HOSTS = ["localhost"]
    assert "SAYSO_URL" in client.post("/v1/traces", {}, "application/json").json()["message"]


def test_it_takes_an_agents_token(agent, reviewer, client):
    request = body(*refund_spans())
    refused = client.post("/v1/traces", request, "application/json")
    assert (refused.status_code, refused.json()["code"]) == (401, 16)
    assert post(reviewer, request).status_code == 403
    assert agent.api.client.get("/v1/traces").status_code == 405
    assert not Trace.objects.exists()


@pytest.mark.parametrize(("owner", "name"), [(Caller, "for_token"), (receiving, "_store_spans")])
def test_a_database_error_asks_for_a_retry(agent, monkeypatch, owner, name):
    def fail(*args):
        raise OperationalError("database is locked")

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, fail)
        response = post(agent, body(*refund_spans()))
    assert (response.status_code, response["Retry-After"], response.json()["code"]) == (503, "1", 14)
    assert not Trace.objects.exists()
    send(agent, *refund_spans())
    assert top_run().state == "completed"


def test_a_growing_trace_is_compared_before_the_lock_is_taken(transactional_db, agent, monkeypatch):
    locked, compare = [], building.RunUpdate
    monkeypatch.setattr(
        building, "RunUpdate", lambda *given: locked.append(connection.in_atomic_block) or compare(*given)
    )
    send(agent, chat(2, 1, 1, ASKED, asks(LOOKUP, AUDIT)))
    send(agent, chat(3, 1, 3, CHECKED, text("assistant", "Done.")))
    assert locked == [False, False] and top_run().model_calls.count() == 2


def test_the_sweep_builds_a_run_that_its_request_could_not(agent, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(building, "RunUpdate", None)
        send(agent, *refund_spans())
    assert not Invocation.objects.exists()
    wait(minutes=1)
    assert len(said(top_run())) == 8


def test_a_token_sees_and_extends_only_the_traces_of_its_name(agent, outsider):
    *steps, root = refund_spans()
    send(agent, *steps)
    run = top_run()
    before, other = everything(run), Member("other", "agent")
    for stranger in (other, outsider):
        send(stranger, root, chat(99, 1, 1, ASKED, HELLO))
        assert stranger.api.get(f"/invocations/{run.id}").status_code == 404
    assert everything(Invocation.objects.get(pk=run.pk)) == before

    send(Member("bot", "agent"), root)
    run.refresh_from_db()
    assert (run.state, run.token_name, run.session.invocations.filter(parent=None).count()) == (
        "completed",
        "bot",
        1,
    )
    assert agent.api.get(f"/invocations/{run.id}").json()["driver"] == "traced"


def test_a_token_cannot_pose_as_a_remote_agent(agent):
    RemoteAgent.objects.create(project=agent.project, name="support", url="http://127.0.0.1:1/")
    send(agent, *refund_spans())
    assert top_run().agent == "support (traced)"


def test_a_trace_with_no_model_or_tool_span_is_discarded(agent):
    send(agent, span(1, 0, 0, 1, {"db.statement": "SELECT salary"}, name="SELECT salary"), span(2, 1, 0, 1))
    assert "salary" not in json.dumps(list(TraceSpan.objects.values_list("data")))
    wait(minutes=16)
    assert not (Invocation.objects.exists() or Trace.objects.exists() or TraceSpan.objects.exists())


def test_saysos_own_spans_are_ignored(agent):
    send(agent, *refund_spans(), scope="sayso")
    assert not Trace.objects.exists()


def test_pruning_counts_from_the_last_span_and_takes_the_spans_too(agent, admin):
    send(agent, *refund_spans())
    send(agent, chat(1, 0, 20, ASKED, HELLO, {"session.id": "ticket-7"}, trace="1" * 32))
    assert not list(prune(cutoff_for("1"), by=admin.caller))
    first = Invocation.objects.filter(parent=None).earliest("created_at")
    assert delete_run(first, by=admin.caller) == 1  # The later run holds its own history.
    list(prune(cutoff_for("0"), by=admin.caller))
    assert not (Invocation.objects.exists() or TraceSpan.objects.exists() or TracePart.objects.exists())


@pytest.mark.slow
@pytest.mark.any_mode
def test_protobuf_is_not_imported_at_start_up():
    script = (
        "import django, sys; django.setup(); import agentsite.urls; print('google.protobuf' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr


WORDS = (
    "role parts type content id name arguments response text tool_call tool_call_response user assistant tool"
)
WORDS += (
    " blob uri choices message messages data tool_calls function inputSchema server_tool_call \x00 \ud800"
)
WORD = st.sampled_from(WORDS.split())
ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | WORD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORD, inner, max_size=4),
    max_leaves=10,
)
PART = st.fixed_dictionaries({"type": WORD}, optional=dict.fromkeys(WORDS.split()[3:8], ANYTHING))
MESSAGES = st.lists(st.fixed_dictionaries({"role": WORD, "parts": st.lists(PART, max_size=3)}), max_size=3)
KEYS = """gen_ai.input.messages gen_ai.output.messages gen_ai.system_instructions gen_ai.tool.definitions
gen_ai.tool.call.arguments gen_ai.tool.call.result gen_ai.tool.name
gen_ai.agent.name gen_ai.usage.input_tokens
gen_ai.prompt.0.content session.id metadata input.value output.value llm.input_messages.0.message.role
llm.output_messages.0.message.tool_calls.0.tool_call.id llm.tools.0.tool.json_schema ai.prompt.messages
llm.input_messages.0.message.contents.0.message_content.type ai.response.toolCalls ai.response.text"""
KINDS = [
    *({"gen_ai.operation.name": name} for name in ("chat", "execute_tool", "invoke_agent")),
    *({"openinference.span.kind": name} for name in ("LLM", "TOOL")),
    {"ai.operationId": "ai.generateText.doGenerate"},
]
ATTRIBUTES = st.dictionaries(st.sampled_from(KEYS.split()), ANYTHING | MESSAGES, max_size=8)


@pytest.mark.slow
@settings(max_examples=30, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.tuples(st.integers(0, 4), st.sampled_from(KINDS), ATTRIBUTES, st.integers(0, 1)), max_size=4)
)
def test_any_attributes_and_parents_give_a_run_that_opens(agent, admin, drawn):
    Invocation.objects.all().delete()
    Trace.objects.all().delete()
    spans = [
        span(number, parent, number, 9, attributes | kind, droppedAttributesCount=dropped)
        for number, (parent, kind, attributes, dropped) in enumerate(drawn, 1)
    ]
    send(agent, *spans)
    for trace in Trace.objects.exclude(steps=0):
        assert admin.pages.get(building.build(trace.pk).get_absolute_url()).status_code == 200
