"""Real exporters, a real server and Chromium."""

import gzip
import json
import subprocess
from pathlib import Path

import httpx
import pytest
from google.rpc.status_pb2 import Status
from playwright.sync_api import expect

from runs.importers.traces.otlp import PROTOBUF
from runs.models import Invocation
from runs.protocol import limits
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.environments import python_with, quiet_environment
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.traces import ASKED, body, chat, refund_spans, said, shown, text, top_run

PACKAGES = (
    "pydantic-ai-slim[openai]>=2.82,<2.85",
    "opentelemetry-sdk",
    "opentelemetry-exporter-otlp-proto-http",
    "openinference-instrumentation-openai>=0.1.81,<0.2",
)
CONVERSATION = [
    ("system", "You handle refunds."),
    ("user", "What did order A-1042 cost?"),
    ("assistant", [("lookup", {"order_id": "A-1042"})]),
    ("tool", {"order_id": "A-1042", "total": 48}),
    ("assistant", "It cost 48."),
]


@pytest.mark.any_mode
def test_the_connect_pages_lines_work_with_pydantic_ai_and_openinference(site, model, admin, visit, tmp_path):
    python = python_with(*PACKAGES)
    model.play(Turn(calls=[("lookup", {"order_id": "A-1042"})]), Turn("It cost 48."))
    site.start()
    page = visit(admin, "/settings/connect/?kind=opentelemetry")
    page.get_by_role("button", name="Make a token").click()
    steps = page.locator("[data-kind=opentelemetry] pre")
    expect(steps).to_have_count(4)
    variables, _, example, _ = steps.all_text_contents()
    (tmp_path / "try_sayso.py").write_text(example)

    def run_agent(script, **more):
        command = ["sh", "-c", f'{variables}\nexec "$0" "$1"', python, script]
        environment = quiet_environment() | {"OTEL_SDK_DISABLED": "false"} | more
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert (done.returncode, "Failed to export" in done.stderr) == (0, False), done.stderr
        return until(Invocation.objects.filter(state="completed").first)

    run = run_agent(tmp_path / "try_sayso.py")
    assert (said(run), run.agent, run.model_calls.count()) == (CONVERSATION, "support", 2)
    assert shown(run, "tool_use")[0]["duration_ms"] > 0
    page.get_by_role("link", name="Read the run").click()
    expect(page.locator("#slot-transcript")).to_contain_text("It cost 48.")
    page.close()
    run.delete()

    script = Path(__file__).with_name("openinference_agent.py")
    run = run_agent(script, OTEL_EXPORTER_OTLP_COMPRESSION="gzip", OTEL_SERVICE_NAME="shop")
    assert (said(run), run.agent, run.session.key) == (CONVERSATION, "shop", "trace:ticket-7")
    assert not shown(run, "trace_gap")


def test_acknowledged_spans_survive_a_kill_and_an_open_page_follows_late_ones(site, agent, admin, visit):
    def post(content, content_type="application/json", **more):
        headers = {"Authorization": f"Bearer {agent.token}", "Content-Type": content_type, **more}
        return httpx.post(f"{site.url}/v1/traces", content=content, headers=headers, timeout=90, verify=False)

    def send_in_chunks(*spans):
        data = gzip.compress(json.dumps(body(*spans)).encode())
        assert post(iter([data[:50], data[50:]]), **{"Content-Encoding": "gzip"}).json() == {}

    # So many spans are left to the sweep, and the server dies before or while it builds their run.
    site.start()
    send_in_chunks(*(chat(at + 2, 1, at, ASKED, text("assistant", f"Try {at}.")) for at in range(150)))
    site.restart()
    assert until(Invocation.objects.first).model_calls.count() == 150
    top_run().delete()

    too_large = post((b"\n" * 2**20 for _ in range(limits.BODY_BYTES // 2**20 + 1)), PROTOBUF)
    assert (too_large.status_code, too_large.headers["Content-Type"]) == (413, PROTOBUF)
    assert "larger than 32 MiB" in Status.FromString(too_large.content).message

    spans = refund_spans()
    send_in_chunks(spans[2], spans[5], chat(20, 1, 12, None, None))
    page = visit(admin, until(Invocation.objects.first).get_absolute_url())
    wait_until_live(page)
    expect(page.locator("#slot-transcript")).to_contain_text("holds no content")
    expect(page.locator("#slot-incomplete")).to_contain_text("1 step is incomplete")
    send_in_chunks(*spans)
    expect(page.locator("#slot-title")).to_contain_text("Completed")
    expect(page.locator("#slot-transcript")).to_contain_text("Sub-agent · auditor")
    fresh = visit(admin, top_run().get_absolute_url())
    assert page.locator(".run-main").inner_text() == fresh.locator(".run-main").inner_text()
    assert_accessible(page)
