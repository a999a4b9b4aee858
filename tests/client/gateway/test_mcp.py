"""`sayso-mcp` as a process, between real servers and either the official client or plain JSON-RPC."""

import json
import re
import subprocess
import threading
from pathlib import Path

import pytest

from runs.models import HitlRequest, Invocation
from tests.support.environments import client_environment, installed, python_for_adapter, python_with
from tests.support.processes import ROOT, Process, free_port, is_listening, program, until

pytestmark = [pytest.mark.slow, pytest.mark.any_mode, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
NEW = "2026-07-28"
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": NEW, "io.modelcontextprotocol/clientCapabilities": {}}
FILESYSTEM = "@modelcontextprotocol/server-filesystem"


@pytest.fixture
def python():
    return str(python_for_adapter("mcp", None))


@pytest.fixture
def environment(sayso, agent, tmp_path):
    return client_environment(sayso.connection.url, agent, HOME=str(tmp_path), SHOP_KEY="k1")


@pytest.fixture
def sdk(python, environment, desk, tmp_path):
    """Starts the official client on the gateway. The function that it returns waits for what it saw."""

    def start(mode, options, calls):
        command = [python, "-m", "sayso_client.mcp", *map(str, options)]
        script = [python, HERE / "sdk_client.py", json.dumps([mode, command, calls])]
        desk.agent = Process(script, tmp_path / "client.log", env=environment, cwd=tmp_path)
        return finish

    def finish():
        assert desk.agent.popen.wait(240) == 0
        return json.loads(re.search("^SEEN (.*)", desk.agent.output, re.M)[1])

    yield start
    desk.agent.stop()
    print(desk.agent.output)


class Wire:
    """A client of the new era that writes JSON-RPC by hand, so that a test decides the order of events."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options
        )
        self.received = []
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self.received.append(json.loads(line))

    def send(self, method, params, **fields):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | fields
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def call(self, request_id, order, name="refund", **more):
        meta = ENVELOPE | {"progressToken": request_id}
        self.send(
            "tools/call", {"name": name, "arguments": {"order": order}, "_meta": meta} | more, id=request_id
        )

    def cancel(self, request_id, reason):
        self.send("notifications/cancelled", {"requestId": request_id, "reason": reason})
        self.sync()

    def sync(self):
        """Returns once the gateway has read everything so far."""
        request_id = f"sync-{len(self.received)}"
        self.send("resources/read", {"uri": "shop://hours", "_meta": ENVELOPE}, id=request_id)
        assert self.reply(request_id)["result"]["contents"][0]["text"] == "9 to 5"

    def reply(self, request_id):
        return until(
            lambda: next((each for each in self.received if each.get("id") == request_id), None), 120
        )

    def text(self, request_id):
        return "\n".join(part["text"] for part in self.reply(request_id)["result"]["content"])


@pytest.fixture
def wire(python, environment, tmp_path):
    started = []

    def start(*options, **variables):
        command = [python, "-m", "sayso_client.mcp", *(options or ["--", python, HERE / "shop.py"])]
        started.append(Wire(command, env=environment | variables, cwd=tmp_path))
        return started[-1]

    yield start
    for each in started:
        each.process.terminate()
        each.process.wait(60)


def filesystem_server():
    package, options = (
        f"{FILESYSTEM}@2026.8.31",
        ["--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund"],
    )
    folder = installed(package, [program("npm"), "install", *options, package])
    return folder / "node_modules/.bin/mcp-server-filesystem"


def status_becomes(desk, request, status):
    until(lambda: desk.reread(request)["status"] == status)


@pytest.mark.parametrize("mode", ["legacy", NEW])
def test_the_documented_set_up_gates_the_filesystem_server(mode, sdk, desk, admin, tmp_path):
    snippet = re.search(r"```json\n(.*?)```", (ROOT / "docs/mcp.md").read_text(), re.S)[1]
    entry = json.loads(snippet)["mcpServers"]["files"]
    assert entry["command"] == "sayso-mcp"
    # The pinned copy stands in for the one that npx would download.
    before, after = " ".join(entry["args"]).split(f" npx -y {FILESYSTEM} ")
    arguments = [*before.split(), filesystem_server(), after]
    admin.api.post("/rules", {"effect": "allow", "agent": "files", "tool": "list_*"})
    finish = sdk(
        mode,
        arguments,
        [
            ["write_file", {"path": "a.txt", "content": "draft"}, 1],  # The client times out, and retries.
            ["write_file", {"path": "a.txt", "content": "draft"}],
            ["write_file", {"path": "b.txt", "content": "no"}],
            ["read_text_file", {"path": "a.txt"}],
            ["list_directory", {"path": "."}],
        ],
    )
    request = desk.pending()[0]
    desk.agent.wait_until(lambda: "FAILED write_file" in desk.agent.output)
    assert (request["agent"], request["schema"]["required"]) == ("files", ["path", "content"])
    assert "claims that this tool can change things, can destroy data" in request["data"]["message"]
    desk.answer("approve", arguments={"path": "a.txt", "content": "final"})
    desk.answer("deny", reason="Not that file")
    assert "only reads" in desk.answer("approve")["data"]["message"]  # The claim allowed nothing.
    seen = finish()
    timed_out, edited, denied, read, listed = seen["results"]
    assert (seen["version"] == NEW) == (mode == NEW)
    assert len(seen["tools"]) == 14
    assert "timed out" in timed_out[1]
    assert not edited[0] and 'changed content from "draft" to "final"' in edited[1]
    assert denied[0] and "Not that file" in denied[1]
    assert read == [False, "final"]
    assert "a.txt" in listed[1] and "b.txt" not in listed[1]
    assert HitlRequest.objects.count() == 4
    assert desk.reread(request)["call"]["outcome"] == "succeeded"


@pytest.mark.parametrize("mode", ["legacy", NEW])
def test_the_git_server(mode, sdk, desk, tmp_path):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output([program("git"), *identity, *arguments], cwd=tmp_path, text=True)

    git("init", "-q", "-b", "main")
    git("commit", "-q", "--allow-empty", "-m", "Start")
    server = python_with("mcp-server-git==2026.10.19").with_name("mcp-server-git")
    calls = [
        ["git_create_branch", {"repo_path": str(tmp_path), "branch_name": name}] for name in ("yes", "no")
    ]
    finish = sdk(mode, ["--", server, "-r", tmp_path], calls)
    assert desk.answer("approve")["agent"] == "mcp-server-git"
    desk.answer("respond", value="Use the branch that you have.")
    seen = finish()
    assert (seen["version"] == NEW) == (mode == NEW)
    assert [is_error for is_error, _ in seen["results"]] == [False, True]
    assert "Use the branch that you have." in seen["results"][1][1]
    assert git("branch", "--format=%(refname:short)").split() == ["main", "yes"]


def test_either_opening_works_with_a_server_of_the_other_era(wire, desk):
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    client = wire("--", filesystem_server(), ".")
    with_roots = ENVELOPE | {"io.modelcontextprotocol/clientCapabilities": {"roots": {}}}
    client.send("server/discover", {"_meta": with_roots}, id=1)
    assert "error" in client.reply(1)
    client.send("server/discover", {"_meta": ENVELOPE}, id=2)
    assert client.reply(2)["result"]["supportedVersions"] == [NEW]
    assert client.reply(2)["result"]["capabilities"] == {"tools": {}}

    # After one request of the new era, the SDK's server refuses `initialize`.
    client = wire()
    client.sync()
    client.send("initialize", hello, id=1)
    assert client.reply(1)["result"]["protocolVersion"] == "2025-06-18"
    client.send("notifications/initialized", {})
    client.call(2, "A", _meta={})
    desk.answer("approve")
    assert client.text(2).startswith("Refunded A.")


def test_cancellations_timeouts_and_retries(wire, desk, tmp_path):
    def ran():
        return (tmp_path / "ran").read_text().split()

    (tmp_path / "ran").touch()
    client = wire()
    client.send("tools/call", {"name": "refund", "arguments": {"order": "no-id"}})
    client.call(1, "cancelled")
    request = desk.pending()[0]
    until(
        lambda: any(request["url"] in each.get("params", {}).get("message", "") for each in client.received)
    )
    client.cancel(1, "The user pressed Escape.")
    status_becomes(desk, request, "cancelled")

    # Approved while no client waits: it runs only for the retry. That times out too, while the tool runs.
    (tmp_path / "hold").touch()
    client.call(2, "slow")
    request = desk.pending()[0]
    client.cancel(2, "McpError: MCP error -32001: Request timed out")
    desk.answer("approve")
    until(lambda: HitlRequest.objects.get(hitl_id=request["hitl_id"]).delivered_at)
    client.sync()
    assert (ran(), desk.reread(request)["call"]) == ([], None)
    client.call(3, "slow")
    until(ran)
    client.cancel(3, "timed out after 60s")
    (tmp_path / "hold").unlink()
    until(lambda: desk.reread(request)["call"]["outcome"] == "succeeded")
    client.call(4, "slow")
    assert client.text(4) == "Refunded slow. Token: None. Key: k1."
    client.cancel(4, "timed out after 60s")  # It crossed the reply.
    client.call(5, "slow")
    assert client.text(5) == client.text(4)

    # Once the client has a result, the same call is a new one. A retry without a cancellation joins it.
    client.call(6, "slow")
    request = desk.pending()[0]
    until(lambda: any(each.get("params", {}).get("progressToken") == 6 for each in client.received))
    client.call(7, "slow")
    client.sync()
    desk.answer("approve")
    assert "already open" in client.text(7) and "already open" not in client.text(6)
    progress = [
        each["params"] for each in client.received if each.get("params", {}).get("progressToken") == 6
    ]
    counts = [each["progress"] for each in progress]
    assert (progress[-1]["message"], counts) == ("Refunding", sorted(set(counts)))

    # A server that asks for input continues with the approved arguments.
    desk.control(request, "steer", text="Be brief.")
    client.call(8, "A", "ship")
    desk.answer("approve", arguments={"order": "B"})
    state = client.reply(8)["result"]["requestState"]
    client.call(9, "C", "ship", requestState=state)
    assert "requestState" in client.reply(9)["error"]["message"]
    client.call(10, "A", "ship", requestState=state)
    assert client.text(10).startswith("Shipped B.") and "Be brief." in client.text(10)

    client.call(11, 5)
    assert "arguments.order" in client.text(11)
    client.call(12, "left")
    request = desk.pending()[0]
    client.process.stdin.close()
    assert client.process.wait(60) == 0
    assert desk.reread(request)["status"] == "cancelled"
    assert (ran(), HitlRequest.objects.count()) == (["slow", "slow", "B"], 5)
    assert not {1, 2, 3, 12} & {each.get("id") for each in client.received}
    assert Invocation.objects.get().state == "completed"


def test_an_http_server_gets_headers_for_the_edited_call_and_an_abort_stops_calls(
    wire, python, desk, tmp_path
):
    port = free_port()
    server = Process([python, HERE / "shop.py", port], tmp_path / "server.log", cwd=tmp_path)
    try:
        server.wait_until(lambda: is_listening(port))
        client = wire("--url", f"http://127.0.0.1:{port}/mcp")
        client.call(1, "A")
        request = desk.answer("approve", arguments={"order": "Bé"})
        assert client.text(1).startswith("Refunded Bé.")  # The server refuses a header that differs.
        desk.control(request, "abort")
        client.call(2, "C")
        assert "was ended in Sayso" in client.text(2)
        assert (tmp_path / "ran").read_text() == "Bé\n"
    finally:
        server.stop()


def test_a_bad_token_and_a_dead_sayso_run_nothing_and_a_dead_server_ends_the_gateway(wire, admin, tmp_path):
    admin.api.post("/rules", {"effect": "allow", "tool": "*"})
    dead, refused = wire(SAYSO_URL=f"http://127.0.0.1:{free_port()}"), wire(SAYSO_TOKEN="wrong")
    for client in (dead, refused):
        client.call(1, "A")
    crashing = wire()
    crashing.call(1, "A", "crash")
    assert "ended the connection" in crashing.reply(1)["error"]["message"]
    assert crashing.process.wait(60) == 1
    assert "401" in refused.text(1) and "cannot be reached" in dead.text(1)
    assert refused.reply(1)["result"]["isError"] and dead.reply(1)["result"]["isError"]
    assert not (tmp_path / "ran").exists()
