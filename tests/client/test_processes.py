"""The client in processes of its own."""

import re
import shlex
import signal
import subprocess
import sys

import pytest

from runs.models import HitlRequest
from tests.support.environments import CLIENT, UV, client_environment, find_python, run_in
from tests.support.inbox_by_api import data_of
from tests.support.processes import ROOT, Process, free_port, missing, program, until

STREAMING_AGENT = """
import pathlib, time
from sayso_client import Sayso

sayso = Sayso(retry_for=200)

@sayso.gate
def refund(order_id: str, amount: float):
    print("ran", order_id, amount)

with sayso.run("billing") as run:
    with run.text() as text:
        count = 0
        while not pathlib.Path("enough").exists():
            text.write(f"{count} ")
            count += 1
            time.sleep(0.005)
    run.output = count
    refund("A-1", 480)
"""

KEYED_AGENT = """
import logging
from sayso_client import AlreadyStarted, Sayso

logging.basicConfig(level=logging.INFO)  # httpx then logs each reply.

@Sayso().gate(key=lambda order_id: order_id)
def refund(order_id: str):
    print("ran", order_id)

try:
    refund("A-2")
except AlreadyStarted:
    print("already started")
"""


@pytest.fixture
def spawn(tmp_path, agent):
    processes = []

    def start(url, *command, **variables):
        environment = client_environment(url, agent, **variables)
        processes.append(Process(command, tmp_path / f"{len(processes)}.log", env=environment, cwd=tmp_path))
        return processes[-1]

    yield start
    for process in processes:
        process.stop()


@pytest.mark.timeout(600)
def test_kills_of_the_server_lose_and_repeat_nothing_and_one_key_runs_once(site, desk, spawn, tmp_path):
    site.start()
    streaming = desk.agent = spawn(site.url, sys.executable, "-c", STREAMING_AGENT)
    streaming.wait_until(lambda: desk.api.get("/invocations").json()["items"] and desk.run()["seq"] > 20)
    site.restart()
    (tmp_path / "enough").touch()
    (request,) = desk.pending()
    twins = [spawn(site.url, sys.executable, "-c", KEYED_AGENT) for _ in "12"]
    until(lambda: all("/requests " in twin.output for twin in twins))
    site.restart()

    edit = {"decision": "approve", "arguments": {"order_id": "A-1", "amount": 48}}
    assert desk.api.post(f"/requests/{request['hitl_id']}/answer", edit).status_code == 200
    assert streaming.popen.wait(120) == 0
    assert streaming.output == "ran A-1 48.0\n"
    run = desk.run(request["invocation_id"])
    assert data_of(run, "text")[0]["content"].split() == [str(n) for n in range(run["output"])]
    assert run["state"] == "completed"

    desk.agent = None
    desk.answer("approve")
    assert [twin.popen.wait(120) for twin in twins] == [0, 0]
    assert sorted(twin.output.splitlines()[-1] == "already started" for twin in twins) == [False, True]
    assert "".join(twin.output for twin in twins).count("ran A-2") == 1
    assert HitlRequest.objects.count() == 2


def test_sayso_gate_runs_only_the_approved_command(sayso, desk, spawn, tmp_path):
    def gate(*arguments, url=sayso.connection.url):
        return spawn(url, sys.executable, "-m", "sayso_client.cli", *arguments)

    edited = gate("-m", "Mark it", "--", "touch", "it's asked")
    (request,) = desk.pending()
    assert shlex.split(request["arguments"]["command"]) == ["touch", "it's asked"]
    compound = {"decision": "approve", "arguments": {"command": "touch a && touch b"}}
    assert desk.api.post(f"/requests/{request['hitl_id']}/answer", compound).status_code == 422
    desk.answer("approve", arguments={"command": "sh -c 'touch approved; exit 3'"})
    assert edited.popen.wait(60) == 3
    assert request["url"] in edited.output
    assert desk.reread(request)["call"]["outcome"] == "failed"

    denied = gate("--", "touch", "denied")
    desk.answer("deny", reason="Not today")
    assert (denied.popen.wait(60), "Not today" in denied.output) == (77, True)

    cancelled = gate("--", "touch", "cancelled")
    cancelled.wait_until(lambda: "Waiting" in cancelled.output)
    assert cancelled.stop(signal.SIGTERM) == 143
    assert not HitlRequest.objects.filter(status="pending").exists()

    keyed = ("--key", "v1", "--no-wait", "--", "touch", "keyed")
    assert gate(*keyed).popen.wait(60) == 75
    desk.answer("approve")
    assert [gate(*keyed).popen.wait(60) for _ in "12"] == [0, 73]
    nowhere = f"http://127.0.0.1:{free_port()}"
    assert gate("--retry-for", "0", "--", "touch", "unreachable", url=nowhere).popen.wait(60) == 69
    assert {path.name for path in tmp_path.iterdir() if path.suffix != ".log"} == {"approved", "keyed"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_client_installs_by_itself_and_its_readme_works(sayso, desk, spawn, tmp_path, source):
    def uv(*arguments):
        assert (done := run_in(tmp_path, *UV, *arguments)).returncode == 0, done.stderr

    uv("venv", "--python", find_python("3.10"), "venv")
    if source == "wheel":
        uv("build", CLIENT, "--out-dir", tmp_path)
        requirement = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists():
        requirement = f"sayso-client @ git+{ROOT.as_uri()}#subdirectory=client"
    else:
        missing("this is not a git checkout")
    uv("pip", "install", "--python", "venv", requirement)
    python = tmp_path / "venv/bin/python"
    assert not list(python.parents[1].glob("lib/*/site-packages/django"))
    assert list(python.parents[1].glob("lib/*/site-packages/sayso_client/py.typed"))
    assert subprocess.run([python.with_name("sayso-gate"), "--help"], capture_output=True).returncode == 0

    (example,) = re.findall(r"```python\n(.*?)```", (CLIENT / "README.md").read_text(), re.DOTALL)
    desk.agent = spawn(sayso.connection.url, python, "-c", example, PYTHONPATH="")
    desk.answer("approve")
    assert desk.agent.popen.wait(60) == 0, desk.agent.output
    assert desk.run()["output"] == "Refunded 20.00 on A-1."


@pytest.mark.slow
def test_the_round_trip_in_the_docs_works_in_curl(sayso, desk, spawn, reviewer):
    program("curl")
    section = (ROOT / "docs/api.md").read_text().split("## The round trip in curl")[1].split("\n## ")[0]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    shell = spawn(sayso.connection.url, "bash", "-e", "-c", script, REVIEWER_TOKEN=reviewer.token)
    assert shell.popen.wait(120) == 0, shell.output
    run, request = desk.run(), HitlRequest.objects.get()
    assert (run["state"], len(run["blocks"]), len(run["messages"])) == ("completed", 1, 2)
    assert (request.outcome, request.result) == ("edited", "Refunded 48.00.")
