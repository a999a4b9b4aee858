"""`sayso-hook` as each agent runs it: one process for each event."""

import json
import socket
import subprocess
import sys

import pytest

from runs.models import HitlRequest, Invocation
from tests.support.coding_agents import Laptop, finish, reply
from tests.support.inbox_by_api import data_of
from tests.support.processes import free_port, until

pytestmark = [pytest.mark.slow, pytest.mark.any_mode]

EVENTS = {
    "claude-code": ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"),
    "codex": ("UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"),
    "gemini": ("BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent"),
    "cursor": ("beforeSubmitPrompt", "preToolUse", "postToolUse", "stop"),
}
SHELLS = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command", "cursor": "Shell"}
each_agent = pytest.mark.parametrize("name", EVENTS)


def specific(event="PreToolUse", **fields):
    return {"hookSpecificOutput": {"hookEventName": event} | fields}


def denial(name, text):
    if name == "gemini":
        return {"decision": "deny", "reason": text}
    if name == "cursor":
        return {"permission": "deny", "agent_message": text, "user_message": text}
    return specific(permissionDecision="deny", permissionDecisionReason=text)


def denial_text(name, answer):
    """Also checks that the answer is exactly a denial."""
    text = answer.get("reason") or answer.get("agent_message")
    text = text or answer["hookSpecificOutput"]["permissionDecisionReason"]
    assert answer == denial(name, text)
    return text


APPROVALS = {
    "claude-code": specific(permissionDecision="allow"),
    "codex": None,
    "gemini": {"decision": "allow"},
    "cursor": {"permission": "allow"},
}


class CodingAgent:
    """Sends the events that the agent of this name would."""

    def __init__(self, laptop, name):
        self.laptop, self.name = laptop, name

    def event(self, event_name, **fields):
        if self.name == "cursor":
            common = {"conversation_id": "c-1", "workspace_roots": ["/srv/shop"]}
        else:
            common = {"session_id": "c-1", "cwd": "/srv/shop"}
        return {"hook_event_name": event_name} | common | fields

    def tool_event(self, position, command, call_id="t-1", **fields):
        fields |= {"tool_name": SHELLS[self.name], "tool_input": {"command": command}}
        identity = {} if self.name == "gemini" else {"tool_use_id": call_id}
        return self.event(EVENTS[self.name][position], **fields, **identity)

    def prompt(self, text):
        return reply(self.laptop.send(self.name, self.event(EVENTS[self.name][0], prompt=text)))

    def call(self, command, *options, call_id="t-1"):
        return self.laptop.send(self.name, self.tool_event(1, command, call_id), *options)

    def result(self, command, output, call_id="t-1"):
        outputs = {"gemini": {"tool_response": {"llmContent": output}}, "cursor": {"tool_output": output}}
        fields = outputs.get(self.name, {"tool_response": output})
        return reply(self.laptop.send(self.name, self.tool_event(2, command, call_id, **fields)))

    def stop(self, text):
        field = "prompt_response" if self.name == "gemini" else "last_assistant_message"
        fields = {field: text}
        if self.name == "cursor":
            reply(self.laptop.send(self.name, self.event("afterAgentResponse", text=text)))
            fields = {"status": "completed"}
        return reply(self.laptop.send(self.name, self.event(EVENTS[self.name][3], **fields)))


@pytest.fixture
def laptop(tmp_path, live_server, transactional_db, agent):
    return Laptop(tmp_path, live_server.url, agent.token)


@pytest.fixture
def offline(tmp_path):
    return Laptop(tmp_path, f"http://127.0.0.1:{free_port()}", "token")


@each_agent
def test_each_decision_reaches_the_agent_and_the_run_records_it(laptop, desk, admin, name):
    coder = CodingAgent(laptop, name)
    assert coder.prompt("Tidy the shop.") == ({"continue": True} if name == "cursor" else None)

    hook = coder.call("make test")
    request = desk.answer("approve")
    assert (request["tool_name"], request["arguments"]) == (SHELLS[name], {"command": "make test"})
    assert request["data"]["cwd"] == "/srv/shop"
    assert reply(hook) == APPROVALS[name]
    assert not coder.result("make test", "3 passed")
    assert desk.reread(request)["call"]["output"] == "3 passed"

    hook, edit = coder.call("rm -r .", call_id="t-2"), {"command": "rm -r build"}
    editor = desk.reread(desk.answer("approve", arguments=edit))["answer"]["by"]
    note = (
        f'Before this ran, {editor} changed command from "rm -r ." to "rm -r build". '
        "The result is for the changed call."
    )
    answers = (reply(hook), coder.result("rm -r build", "removed", "t-2"))
    assert answers == {
        "gemini": (
            {"decision": "allow"} | specific("BeforeTool", tool_input=edit),
            specific("AfterTool", additionalContext=note),
        ),
        "cursor": ({"permission": "allow", "updated_input": edit}, {"additional_context": note}),
    }.get(name, (specific(permissionDecision="allow", updatedInput=edit, additionalContext=note), None))

    hook = coder.call("git push", call_id="t-3")
    desk.answer("deny", reason="Not on Friday.")
    assert reply(hook) == denial(name, f"Denied by {editor}. Reason: Not on Friday.")

    hook = coder.call("cat VERSION", call_id="t-4")
    desk.answer("respond", value="It is 2.1.")
    assert reply(hook) == denial(name, f"Not run. {editor} replied instead: It is 2.1.")

    coder.stop("It is tidy.")
    run = desk.run()
    assert [run[key] for key in ("agent", "input", "state", "output")] == [
        name,
        "Tidy the shop.",
        "completed",
        "It is tidy.",
    ]
    assert [call["status"] for call in data_of(run, "tool_use")] == ["success"] * 2 + ["denied", "skipped"]
    assert [each["role"] for each in run["messages"]] == ["user", *["assistant", "tool"] * 4, "assistant"]
    rows = [
        json.loads(line) for line in b"".join(admin.api.get("/exports/dpo").streaming_content).splitlines()
    ]
    assert any("rm -r build" in str(row["chosen"]) and "rm -r ." in str(row["rejected"]) for row in rows)

    coder.prompt("Thanks.")
    assert [str(each.session_id) for each in Invocation.objects.all()] == [run["session_id"]] * 2
    follow_up = desk.run(Invocation.objects.latest("created_at").id)["messages"]
    assert [each["content"] for each in follow_up] == ["Tidy the shop.", "It is tidy.", "Thanks."]


@each_agent
def test_guidance_and_an_abort_arrive_at_the_next_call(laptop, desk, admin, name):
    admin.api.post("/rules", {"tool": SHELLS[name], "effect": "allow"})
    coder = CodingAgent(laptop, name)
    coder.prompt("Tidy the shop.")
    run = {"invocation_id": Invocation.objects.get().id}
    desk.control(run, "steer", text="Leave the tests alone.")
    answer = reply(coder.call("ls"))
    if name in ("gemini", "cursor"):
        assert "Leave the tests alone." in denial_text(name, answer)
    else:
        assert "Leave the tests alone." in answer["hookSpecificOutput"].pop("additionalContext")
        assert answer == (APPROVALS[name] or specific())
    assert reply(coder.call("ls")) == APPROVALS[name]

    desk.control(run, "abort")
    for _ in range(2):  # The abort outlasts the agent's stop.
        answer = reply(coder.call("ls"))
        if name in ("claude-code", "gemini"):
            assert (answer.pop("continue"), bool(answer.pop("stopReason"))) == (False, True)
        assert "ended in Sayso" in denial_text(name, answer)
        coder.stop("I stopped.")
    coder.prompt("Go on.")
    assert reply(coder.call("ls")) == APPROVALS[name]


def test_a_repeated_call_meets_its_open_request_and_an_approval_runs_once(laptop, desk):
    coder = CodingAgent(laptop, "claude-code")
    coder.prompt("Deploy.")
    hook = coder.call("./deploy")
    request = desk.pending()[0]
    hook.terminate()
    assert "stopped" in denial_text("claude-code", reply(hook))
    until(lambda: request["url"] in denial_text("claude-code", reply(coder.call("./deploy", "--wait", "1"))))

    desk.control(request, "pause")
    desk.answer("approve", request)
    assert "paused" in denial_text("claude-code", reply(coder.call("./deploy", "--wait", "1")))
    desk.control(request, "resume")
    assert reply(coder.call("./deploy", call_id="t-2")) == APPROVALS["claude-code"]
    coder.result("./deploy", "deployed", "t-2")
    assert HitlRequest.objects.get().result == "deployed"

    twins = [coder.call("./deploy", call_id=call_id) for call_id in ("t-3", "t-4")]
    desk.answer("approve")
    desk.answer("deny")
    answers = [reply(twin)["hookSpecificOutput"]["permissionDecision"] for twin in twins]
    assert sorted(answers) == ["allow", "deny"]


def test_a_new_prompt_ends_an_interrupted_run_even_if_the_hook_forgot_it(laptop, desk):
    coder = CodingAgent(laptop, "codex")
    coder.prompt("One.")
    hook = coder.call("./deploy")
    desk.pending()
    coder.prompt("Two.")
    denial_text("codex", reply(hook))
    [state] = laptop.home.glob(".local/state/sayso-hook/*")
    assert state.stat().st_mode & 0o777 == 0o600
    state.write_text("{")
    coder.prompt("Three.")
    runs = Invocation.objects.order_by("created_at").values_list("input", "state")
    assert list(runs) == [("One.", "aborted"), ("Two.", "aborted"), ("Three.", "running")]
    assert HitlRequest.objects.get().status == "cancelled"


def test_a_wrong_token_and_an_unusable_edit_deny(laptop, desk):
    coder = CodingAgent(laptop, "codex")
    hook = coder.call("./deploy")
    desk.answer("approve", arguments={"cmd": "ls"})
    assert "without the text of its command" in denial_text("codex", reply(hook))
    laptop.credentials["SAYSO_TOKEN"] = "wrong"
    assert "401" in denial_text("codex", reply(coder.call("ls")))


def test_a_dead_or_silent_server_denies_a_call_but_not_a_prompt(offline):
    coders = [CodingAgent(offline, name) for name in EVENTS]
    prompt = offline.send("codex", coders[1].event("UserPromptSubmit", prompt="Hi", session_id="c-2"))
    for coder, hook in [(coder, coder.call("ls")) for coder in coders]:
        assert "cannot be reached" in denial_text(coder.name, reply(hook))
    done = finish(prompt)
    assert (done.returncode, done.stdout, "not reported" in done.stderr) == (0, "", True)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        offline.credentials["SAYSO_URL"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "in time" in denial_text("gemini", reply(coders[2].call("ls", "--wait", "1")))


@each_agent
def test_bad_input_denies(offline, name):
    for text in ("", "[]", "{}", '{"hook_event_name": "Other", "tool_name": "Bash"}', "[" * 100_000):
        done = offline.run(name, text=text, **offline.credentials)
        assert done.returncode == 2
        assert denial_text(name, json.loads(done.stdout)) == done.stderr.strip()
    event = CodingAgent(offline, name).tool_event(1, "ls")
    assert "tool_input" in denial_text(name, reply(offline.send(name, event | {"tool_input": 7})))
    assert "SAYSO_TOKEN" in denial_text(name, json.loads(offline.run(name, text=json.dumps(event)).stdout))
    assert reply(offline.send(name, {"hook_event_name": "PermissionRequest", "tool_name": "Bash"})) is None


def test_the_hook_imports_no_other_package(offline):
    event = json.dumps(CodingAgent(offline, "codex").tool_event(1, "ls"))
    # -S hides every installed package.
    hook = offline.start(sys.executable, "-S", offline.hook, "codex", text=event, **offline.credentials)
    assert "cannot be reached" in denial_text("codex", reply(hook))


FILES = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
    "cursor": ".cursor/hooks.json",
}


@each_agent
def test_install_merges_repeats_and_is_undone(offline, name):
    theirs = {"command": "./lint"} if name == "cursor" else {"matcher": "X", "hooks": [{"command": "./lint"}]}
    before = {"version": 1, "theme": "dünkel", "hooks": {EVENTS[name][1]: [theirs], "Other": []}}
    before["hooks"][EVENTS[name][0]] = [{"hooks": None}]
    path, linked = offline.home / FILES[name], offline.home / "dotfile.json"
    path.parent.mkdir()
    linked.write_text(json.dumps(before))
    linked.chmod(0o640)
    path.symlink_to(linked)
    offline.install(name)
    once = linked.read_text()
    offline.install(name)
    assert (linked.read_text(), linked.stat().st_mode & 0o777) == (once, 0o640)
    kept, ours = json.loads(once)["hooks"][EVENTS[name][1]]
    handler = ours if name == "cursor" else ours["hooks"][0]
    command = handler.pop("command")
    assert (kept, "--wait 28800 " in command) == (theirs, True)
    assert handler == {
        "gemini": {"type": "command", "timeout": 28_830_000},
        "cursor": {"timeout": 28_830, "failClosed": True},
    }.get(name, {"type": "command", "timeout": 28_830, "onFailure": "block"})
    saved = offline.home / ".config/sayso-hook/credentials.json"
    assert saved.stat().st_mode & 0o777 == 0o600

    offline.install(name, "--project")
    assert offline.run("uninstall", name).returncode == 0
    assert (json.loads(linked.read_text()), saved.exists()) == (before, True)
    assert offline.run("uninstall", name, "--project").returncode == 0
    assert ((offline.project / FILES[name]).exists(), saved.exists()) == (False, False)

    offline.hook.write_text(f"#!{sys.executable}\nimport a_package_that_is_gone")
    broken = subprocess.run(command, shell=True, capture_output=True, env=offline.env, cwd=offline.project)
    assert (broken.returncode, b"Not run" in broken.stderr) == (2, True)


def test_install_changes_nothing_that_it_cannot_keep_and_the_token_goes_to_one_server(offline):
    path = offline.home / FILES["gemini"]
    path.parent.mkdir()
    for text, cause in {"{\n// Mine\n}": "line 2", '{"hooks": []}': "objects"}.items():
        path.write_text(text)
        done = offline.run("install", "gemini", **offline.credentials)
        assert (done.returncode, cause in done.stderr, path.read_text()) == (1, True, text)
    offline.install("codex")
    event = json.dumps(CodingAgent(offline, "codex").tool_event(1, "ls"))
    done = offline.run("codex", text=event, SAYSO_URL=f"http://127.0.0.1:{free_port()}")
    assert "the saved token is for" in denial_text("codex", json.loads(done.stdout))


def test_install_and_check_refuse_a_wrong_token_and_one_that_can_approve(laptop, admin):
    for token, cause in {"sayso_wrong": "does not accept", admin.token: "approve its own calls"}.items():
        done = laptop.run("install", "cursor", **laptop.credentials | {"SAYSO_TOKEN": token})
        assert (done.returncode, cause in done.stderr) == (1, True)
    assert [path.name for path in laptop.home.iterdir()] == ["input"]
    laptop.install("cursor")
    saved = laptop.home / ".config/sayso-hook/credentials.json"
    saved.write_text(saved.read_text().replace(laptop.credentials["SAYSO_TOKEN"], admin.token))
    done = laptop.run("check", "cursor")
    assert (done.returncode, "approve its own calls" in done.stderr) == (1, True)


def test_check_passes_only_if_a_call_would_be_gated(laptop, admin):
    def fault(name):
        done = laptop.run("check", name)
        assert done.returncode == 1
        return done.stderr

    assert "not gated" in fault("cursor")
    for name in EVENTS:
        laptop.install(name)
    assert "not on the PATH" in fault("codex")
    assert "does not trust" in fault("gemini")
    (laptop.home / ".gemini/trustedFolders.json").write_text(
        json.dumps({str(laptop.project): "TRUST_FOLDER"})
    )
    for name in ("claude-code", "gemini", "cursor"):
        done = laptop.run("check", name)
        assert (done.returncode, done.stderr, "was blocked" in done.stdout) == (0, "", True)
    assert list(HitlRequest.objects.values_list("status", flat=True)) == ["cancelled"] * 3

    path = laptop.home / FILES["claude-code"]
    installed = path.read_text()
    for old, new, cause in [
        ('"timeout": 28830', '"timeout": 60', "too short"),
        ('"block"', '"allow"', "onFailure"),
        ('"hooks": [', '"matcher": "Bash", "hooks": [', "only to some calls"),
        ('"hooks": {', '"disableAllHooks": true, "hooks": {', "disableAllHooks"),
        ("/bin/sayso-hook", "/gone/sayso-hook", "did not reach Sayso"),
    ]:
        path.write_text(installed.replace(old, new))
        assert cause in fault("claude-code")
    admin.api.post("/rules", {"tool": "*", "effect": "allow"})
    assert "approved a call" in fault("cursor")
