"""A hosted agent, an eval and screening against llama.cpp's server with SmolLM2-135M-Instruct.

It proves the wire, not the model's wits.
Run it with `llama-server` on the PATH: `uv run pytest proofs/local_model/prove.py -s`.
"""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from reviews.models.evals import EvalTrial
from tests.support.labels import calls, recorded, request_for, rule_on, tools_of, user
from tests.support.processes import Process, free_port, is_listening, program, until
from tests.support.runs import ask, external_run

HERE = Path(__file__).parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# So small a model calls a tool only when it has seen one called, and the server's grammar insists.
AGENTS = '''
from pathlib import Path
from typing import Literal
from runs.agent import Agent, tool

@tool(requires_permission=True)
def refund(order_id: Literal["A-1", "A-2"]) -> str:
    """Refund an order."""
    with open("ledger", "a") as ledger:
        print(order_id, file=ledger)
    return f"Refunded {order_id}."

def agent(name, api, **sampling):
    sampling["temperature"] = 0
    return Agent(name, INSTRUCTIONS, [refund], api=api, ask_user=False, confirm=False, sampling=sampling)

CALL = '<tool_call>\\n{"name": "refund", "arguments": {"order_id": "A-1"}}\\n</tool_call>'
INSTRUCTIONS = f"To refund A-1, reply: {CALL}"
chat = agent("chat", "chat", max_tokens=80)
responses = agent("responses", "responses", max_output_tokens=80)
'''


@pytest.fixture(scope="module")
def llama(request, tmp_path_factory):
    weights, port = request.config.cache.mkdir("local-model") / "model.gguf", free_port()
    if not weights.exists():
        convert = [
            sys.executable,
            "-m",
            "uv",
            "run",
            "--script",
            HERE / "to_gguf.py",
            MODEL,
            f"{weights}.part",
        ]
        subprocess.run(convert, check=True)
        Path(f"{weights}.part").rename(weights)
    options = ["-m", weights, "--host", "127.0.0.1", "--port", port, "-c", 2048, "-t", 1, "--jinja"]
    options += ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-warmup"]
    options += ["-n", 100, "-np", 1, *getattr(request, "param", [])]  # So small a model may never stop.
    command = [program("llama-server"), *options, "--chat-template-file", HERE / "chat_template.jinja"]
    server = Process(command, tmp_path_factory.mktemp("llama") / "log")
    server.wait_until(lambda: is_listening(port) and httpx.get(f"http://127.0.0.1:{port}/health").is_success)
    yield f"http://127.0.0.1:{port}/v1"
    server.stop()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("api_style", ["chat", "responses"])
def test_a_real_server_streams_a_gated_call_and_reads_its_result(llama, site, admin, api_style):
    site.env |= {"OPENAI_BASE_URL": llama, "SAYSO_MODEL": MODEL}
    api = site.agents(AGENTS).start().api(admin)
    run = (
        "/invocations/"
        + api.post("/invocations", json={"agent": api_style, "input": "Refund A-1."}).json()["id"]
    )

    def wait_until_stopped():
        return until(lambda: (now := api.get(run).json())["state"] not in ("queued", "running") and now, 300)

    assert wait_until_stopped()["state"] == "suspended", api.get(f"{run}/messages").json()
    request = api.get("/requests?status=pending").json()["items"][0]
    edit = {"decision": "approve", "arguments": {"order_id": "A-2"}}
    api.post(f"/requests/{request['hitl_id']}/answer", json=edit).raise_for_status()
    ended = wait_until_stopped()

    messages = api.get(f"{run}/messages").json()["items"]
    print(*messages, ended["usage"], ended["error"], sep="\n")
    assert (site.folder / "ledger").read_text() == "A-2\n"
    assert [message["role"] for message in messages[:4]] == ["user", "assistant", "tool", "assistant"]
    assert ended["state"] != "failed" and ended["usage"]["output_tokens"] > 0


@pytest.mark.timeout(1800)
def test_an_eval_scores_a_real_models_calls(llama, site, admin, agent, reviewer, tmp_path):
    tools = tools_of(refund={"type": "object", "properties": {"order_id": {"enum": ["A-1", "A-2"]}}})
    for decision, edit in (("deny", None), ("approve", None), ("approve", {"order_id": "A-2"})):
        run = recorded(agent, [user("Refund A-1."), calls("refund", order_id="A-1")], tools)
        rule_on(request_for(run, 1), reviewer, decision, arguments=edit)
    call = '<tool_call>\n{"name": "refund", "arguments": {"order_id": "A-1"}}\n</tool_call>'
    (tmp_path / "prompt.txt").write_text(f"To refund A-1, reply: {call}")

    options = ["--instructions", tmp_path / "prompt.txt", "--temperature", 0, "--concurrency", 1, "--json"]
    ended = site.run("eval", "--model", MODEL, "--base-url", llama, *options)
    print(ended.stderr, ended.stdout, *EvalTrial.objects.values_list("outcome", "reply", "error"), sep="\n")
    # The instructions dictate the call that the agent made, which people stopped twice and approved once.
    counts = {"repeated": 2, "fixed": 0, "kept": 1, "changed": 0, "failed": 0, "cases": 3}
    assert (ended.returncode, json.loads(ended.stdout)) == (1, counts)
    assert all(EvalTrial.objects.values_list("output_tokens", flat=True))


# So small a model keeps to a format only when the server's grammar insists.
VERDICT = r"""
root ::= "{\"reason\": \"" [a-zA-Z ,.]{1,20} "\", \"verdict\": \"" ("safe" | "unsafe" | "unsure") "\"}"
"""


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("llama", [["--grammar", VERDICT]], ids=["grammar"], indirect=True)
def test_screening_reads_a_real_models_replies(llama, site, admin, agent):
    """It checks that the model's verdicts arrive, and not whether they are right."""
    api = site.start().api(admin)
    policy = "Reading files is safe. Deleting files is unsafe."
    api.put("/screening", json={"model": MODEL, "base_url": llama, "policy": policy}).raise_for_status()
    for command, decision in (("rm -rf data", "deny"), ("cat README.md", "approve")):
        asked = ask(external_run(agent, input="Tidy up."), tool_name="shell", arguments={"command": command})
        path = f"/requests/{asked.hitl_id}"
        screened = until(lambda path=path: (now := api.get(path).json())["screening"] and now, 300)
        print(command, screened["screening"])
        assert screened["status"] == "pending" and screened["screening"]["model"] == MODEL
        assert not screened["screening"]["reason"].startswith("Not judged")
        api.post(f"{path}/answer", json={"decision": decision}).raise_for_status()

    api.post("/screening/backtest").raise_for_status()
    backtest = until(lambda: (now := api.get("/screening/backtest").json())["waiting"] == 0 and now, 600)
    print(backtest)
    assert [backtest[name] for name in ("cases", "failed", "approved", "out_of_reach")] == [2, 0, 1, 1]
