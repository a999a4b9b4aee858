"""Real Codex and Gemini CLI, with a scripted model, behind the hooks that `sayso-hook install` wrote."""

import json
import sys
import threading
from http.server import ThreadingHTTPServer
from io import StringIO

import pytest
from django.core.management import call_command

from agentsite.demo.model_server import Handler
from runs.models import HitlRequest, Invocation
from tests.support.coding_agents import Laptop, finish
from tests.support.environments import CLIENT, installed
from tests.support.import_samples import bodies
from tests.support.inbox_by_api import Desk, data_of
from tests.support.processes import program, until

pytestmark = pytest.mark.slow

FINAL_REPLY = "All done."
LOG_FOLDERS = {"codex": ".codex/sessions", "gemini": ".gemini/tmp"}
RESUME = {"codex": ["resume", "--last", "And another."], "gemini": ["And another.", "--resume", "latest"]}
CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


class ModelHandler(Handler):
    """Calls the shell with each of the server's `commands`, and then replies."""

    def do_POST(self):
        self.server.last_input = self.rfile.read(int(self.headers["Content-Length"])).decode()
        command = self.server.commands.pop(0) if self.server.commands else None
        self.start_events()
        for event in (responses_events if "/responses" in self.path else gemini_events)(command):
            self.send_event(event)


def responses_events(command):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": FINAL_REPLY}]}
    if command:
        call = {"call_id": command.split()[-1], "name": "exec_command"}
        item = call | {"type": "function_call", "arguments": json.dumps({"cmd": command, "login": False})}
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def gemini_events(command):
    call = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
    content = {"role": "model", "parts": [call if command else {"text": FINAL_REPLY}]}
    yield {"candidates": [{"content": content, "finishReason": "STOP"}]}


@pytest.fixture
def scripted():
    with ThreadingHTTPServer(("127.0.0.1", 0), ModelHandler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def add_from_npm(laptop, package, name):
    options = ["--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund"]
    folder = installed(package, [program("npm"), "install", *options, package])
    (laptop.bin / name).symlink_to(folder / "node_modules" / ".bin" / name)
    laptop.link("node", "bash", "sh", "touch")
    (laptop.home / f".{name}").mkdir()
    return laptop.bin / name


def set_up_codex(laptop, model_url):
    codex = add_from_npm(laptop, "@openai/codex@0.177.3", "codex")
    config = laptop.home / ".codex/config.toml"
    config.write_text(CODEX_CONFIG.format(url=model_url))
    laptop.install("codex")
    untrusted = laptop.run("check", "codex")
    assert (untrusted.returncode, "not trusted" in untrusted.stderr) == (1, True), untrusted.stderr
    # What /hooks does: it saves the hash that Codex reports for each hook.
    script = "from sayso_client.hooks.switches import _ask_codex_for_hooks as f; print(json.dumps(f()))"
    listing = finish(
        laptop.start(sys.executable, "-c", f"import json; {script}", PYTHONPATH=str(CLIENT / "src"))
    )
    with config.open("a") as file:
        for hook in json.loads(listing.stdout):
            file.write(f'\n[hooks.state."{hook["key"]}"]\ntrusted_hash = "{hook["currentHash"]}"\n')
    return [codex, "exec", "--skip-git-repo-check", "-s", "workspace-write", "Make the files."]


def set_up_gemini(laptop, model_url):
    gemini = add_from_npm(laptop, "@google/gemini-cli@0.72.0", "gemini")
    (laptop.home / ".gemini/settings.json").write_text(json.dumps(GEMINI_SETTINGS))
    (laptop.home / ".gemini/trustedFolders.json").write_text(
        json.dumps({str(laptop.project): "TRUST_FOLDER"})
    )
    laptop.env |= {"GOOGLE_GEMINI_BASE_URL": model_url, "GEMINI_API_KEY": "scripted"}
    laptop.install("gemini")
    return [gemini, "-m", "gemini-2.5-flash", "--approval-mode", "yolo", "-p", "Make the files."]


def import_logs(laptop, name):
    """The one run that the program's own folder of logs gives."""
    call_command("import", str(laptop.home / LOG_FOLDERS[name]), stdout=StringIO())
    return Invocation.objects.get(driver="imported")


@pytest.mark.parametrize(("name", "set_up"), [("codex", set_up_codex), ("gemini", set_up_gemini)])
def test_approve_edit_deny_and_a_dead_server(site, agent, reviewer, scripted, tmp_path, name, set_up):
    site.start()
    laptop, desk = Laptop(tmp_path, site.url, agent.token), Desk(reviewer)
    command = set_up(laptop, scripted.url)
    checked = laptop.run("check", name)
    assert checked.returncode == 0, checked.stderr

    def answer(decision, **fields):
        until(lambda: coder.poll() is not None or HitlRequest.objects.filter(status="pending").exists(), 120)
        assert coder.poll() is None, finish(coder)
        return desk.answer(decision, **fields)

    def files():
        return sorted(path.name for path in laptop.project.glob("*.txt"))

    scripted.commands = ["touch approved.txt", "touch original.txt", "touch denied.txt"]
    coder = laptop.start(*command)
    try:
        request = answer("approve")
        answer("approve", arguments={"command": "touch edited.txt"})
        answer("deny", reason="Two are enough.")
        done = finish(coder)
    finally:
        coder.terminate()
    assert (done.returncode, files()) == (0, ["approved.txt", "edited.txt"]), done
    assert "Two are enough" in scripted.last_input
    assert "The result is for the changed call." in scripted.last_input
    run = desk.run(request["invocation_id"])
    assert (run["input"], run["state"], run["output"].strip()) == (
        "Make the files.",
        "completed",
        FINAL_REPLY,
    )
    assert [call["status"] for call in data_of(run, "tool_use")] == ["success", "success", "denied"]
    assert request["data"]["cwd"] == str(laptop.project)

    site.stop()
    imported = import_logs(laptop, name)
    first = bodies(imported)
    calls = [call for body in first for call in body.get("tool_calls", ())]
    assert (imported.input, imported.output, len(calls)) == ("Make the files.", FINAL_REPLY, 3)
    assert "Two are enough" in [body for body in first if body["role"] == "tool"][-1]["content"]

    scripted.commands = ["touch unreviewed.txt"]
    done = finish(laptop.start(*command[:-1], *RESUME[name]))
    assert (done.returncode, files()) == (0, ["approved.txt", "edited.txt"]), done
    assert "cannot be reached" in scripted.last_input
    grown = bodies(import_logs(laptop, name))
    assert grown[: len(first)] == first
    assert [body["role"] for body in grown[-4:]] == ["user", "assistant", "tool", "assistant"]
    assert grown[-4]["content"] == "And another."

    laptop.hook.unlink()
    scripted.commands = ["touch unhooked.txt"]
    done = finish(laptop.start(*command))
    assert (done.returncode, files()) == (0, ["approved.txt", "edited.txt"]), done
    assert "sayso-hook gave no answer" in scripted.last_input
