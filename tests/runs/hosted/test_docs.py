"""The examples of the docs, loaded as agent files and run."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from runs.hosted import registry
from runs.protocol.errors import Invalid
from tests.support.agents import blocks_of, decide, pending, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.processes import ROOT
from tests.support.runs import fresh, work


@pytest.fixture
def example(settings, tmp_path, model, reviewer):
    """Run the example that declares an agent, with a model that makes one call."""
    settings.SAYSO_AGENTS = []
    for page in ("agents", "tools", "teams"):
        text = (ROOT / "docs" / f"{page}.md").read_text()
        for number, source in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL)):
            path = tmp_path / f"{page}-{number}.py"
            path.write_text(source)
            settings.SAYSO_AGENTS.append(str(path))

    def run(agent, tool, arguments, **fields):
        model.play(Turn(calls=[(tool, arguments)]), Turn("Done."))
        return run_agent(reviewer, agent, **fields)

    return run


@pytest.mark.parametrize(
    "page", ["README", "docs/quickstart", "docs/agents", "docs/teams", "docs/workspaces"]
)
def test_each_example_is_an_agent_file(settings, tmp_path, page):
    sources = re.findall(r"```python\n(.*?)```", (ROOT / f"{page}.md").read_text(), re.DOTALL)
    assert sources
    for number, source in enumerate(sources):
        (tmp_path / f"example-{number}.py").write_text(source)
        settings.SAYSO_AGENTS = [str(tmp_path / f"example-{number}.py")]
        assert registry.load()


@pytest.mark.parametrize(
    ("agent", "tool", "arguments", "result"),
    [
        ("support", "refund", {"order_id": "A-1", "amount": 5}, "Refunded 5.00 on A-1."),
        ("concierge", "waive_fee", {"order_id": "A-1"}, "Waived the fee on A-1."),
        ("payments", "pay", {"payee": "B", "amount": 5, "purpose": "It is due."}, '{"paid":5.0,"to":"B"}'),
        ("writer", "publish", {"title": "Tides"}, "Published Tides."),
        ("analyst", "confirm", {"action": "Go on"}, "The reviewer approved this action."),
    ],
)
def test_an_example_asks_and_goes_on(example, reviewer, agent, tool, arguments, result):
    run = example(agent, tool, arguments, vars={"tier": "gold", "shop": "North"})
    decide(reviewer, pending(run), "approve")
    assert (fresh(run).state, tool_messages(run)) == ("completed", [result])


def test_the_context_example(example):
    run = example("counter", "count_words", {"texts": ["a b", "c"]})
    assert tool_messages(run) == ["3 words in all."]
    assert blocks_of(run, "artifact")[0]["content"] == "1,2\n2,1"
    assert registry.find("payments").own_tools["pay"]("Sample Ltd", 10) == {"paid": 10, "to": "Sample Ltd"}


def test_the_delegation_example(example):
    run = example("editor", "delegate", {"agent": "researcher", "task": "Check the tides."})
    assert (run.children.get().agent, tool_messages(run)) == ("researcher", ["Done."])


def test_the_wizard(example, reviewer):
    run = example("deployer", "deploy", {"service": "shop"})
    decide(reviewer, pending(run), "respond", value="eu")
    with pytest.raises(Invalid, match="replicas"):
        decide(reviewer, pending(run), "respond", value={"replicas": 50})
    decide(reviewer, pending(run), "respond", value={"replicas": 3})
    assert pending(run).data == {"action": "Deploy 3 replicas of shop to eu"}
    decide(reviewer, pending(run), "approve")
    assert tool_messages(run) == ["Deployed 3 replicas of shop to eu."]


class Calendar(BaseHTTPRequestHandler):
    def do_POST(self):
        grant = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.reply(grant["code"] == "sample-code", {"access_token": "sample-token"})

    def do_GET(self):
        self.reply(self.headers["Authorization"] == "Bearer sample-token", ["Stand-up"])

    def reply(self, is_allowed, body):
        self.send_response(200 if is_allowed else 401)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def calendar(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Calendar) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        monkeypatch.setenv("CALENDAR_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("CALENDAR_CLIENT_ID", "sample")
        yield
        server.shutdown()


def test_oauth(example, calendar, reviewer, client):
    run = example("planner", "list_events", {"day": "Monday"})
    sent = dict(parse_qsl(urlsplit(reviewer.pages.get(pending(run).data["auth_url"]).url).query))
    assert (
        client.get(sent["redirect_uri"], {"code": "sample-code", "state": sent["state"]}).status_code == 200
    )
    work()
    assert tool_messages(run) == ['["Stand-up"]']
