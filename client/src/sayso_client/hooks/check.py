"""`sayso-hook check`: would a call really be gated?"""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sayso_client.decisions import Decision
from sayso_client.encoding import Json
from sayso_client.errors import Refused, SaysoError
from sayso_client.hooks.conversation import Conversation
from sayso_client.hooks.credentials import saved_credentials
from sayso_client.hooks.install import own_handlers, read_settings
from sayso_client.hooks.protocols import Protocol, Verdict
from sayso_client.hooks.server import Server, new_id, require_agent_token
from sayso_client.hooks.switches import check_switches

PROBE_TOOL = "sayso_hook_check"
PROBE_SECONDS = 60


def check(protocol: Protocol, project: Path | None) -> Iterator[str]:
    """Yield each thing that holds, and raise `SaysoError` at the first that does not."""
    path, command = _find_command(protocol, project)
    yield f"{path} sends every tool call to the hook, and gives it time to answer."
    yield check_switches(protocol, command)
    yield _probe(protocol, command)


def _find_command(protocol: Protocol, project: Path | None) -> tuple[Path, str]:
    paths = [protocol.settings_path(folder) for folder in ([project] if project else [None, Path.cwd()])]
    for path in paths:
        hooks = read_settings(path).get("hooks", {})
        for entry in hooks.get(protocol.call_event, ()):
            for handler in own_handlers(protocol, entry):
                if fault := _find_fault(protocol, hooks, entry, handler):
                    raise SaysoError(f"In {path}, {fault}. Run `sayso-hook install {protocol.name}` again.")
                return path, handler["command"]
    raise SaysoError(f"Calls are not gated: Sayso's hook is not in {' or '.join(map(str, paths))}.")


def _find_fault(protocol: Protocol, hooks: Json, entry: Json, handler: Json) -> str | None:
    if entry.get("matcher") not in (None, "", "*", ".*") or "if" in handler:
        return "the hook applies only to some calls"
    if handler.get("async"):
        return "calls do not wait for the hook"
    for name, value in protocol.fail_closed.items():
        if handler.get(name) != value:
            return f"the hook lacks {name}: {json.dumps(value)}, so a call would run if the hook failed"
    wait = re.search(r"--wait[ =]([\d.]+)", handler["command"])
    timeout = handler.get("timeout", protocol.default_timeout * protocol.timeout_units)
    needed = (float(wait[1]) if wait else protocol.default_wait) * protocol.timeout_units
    if not isinstance(timeout, int | float) or timeout <= needed:
        return f"the timeout is too short, so {protocol.title} would stop waiting before the hook answers"
    for event in protocol.events:
        if not any(own_handlers(protocol, each) for each in hooks.get(event, ())):
            return f"the hook for {event} is missing"
    return None


def _probe(protocol: Protocol, command: str) -> str:
    """Run the installed command on a made-up call, cancel its request, and compare the hook's answer."""
    if (credentials := saved_credentials()) is None:
        raise SaysoError(f"No token is saved. Run `sayso-hook install {protocol.name}` again.")
    require_agent_token(credentials)
    event = {
        "hook_event_name": protocol.call_event,
        protocol.conversation_field: f"check-{new_id()}",
        "cwd": str(Path.cwd()),
        "tool_name": PROBE_TOOL,
        "tool_input": {"purpose": "A test of the hook. Nothing runs, and it needs no answer."},
    }
    conversation = Conversation(Server(credentials), protocol, event)
    conversation.begin_turn("sayso-hook check")
    # An agent that starts from the desktop has only the saved token.
    environment = {name: os.environ[name] for name in os.environ.keys() - {"SAYSO_URL", "SAYSO_TOKEN"}}
    pipe = subprocess.PIPE
    hook = subprocess.Popen(command, shell=True, stdin=pipe, stdout=pipe, stderr=pipe, env=environment)
    try:
        assert hook.stdin and hook.stdout and hook.stderr
        with suppress(BrokenPipeError), hook.stdin:
            hook.stdin.write(json.dumps(event).encode())
        request = _cancel_probe(conversation, hook)
    finally:
        conversation.end_turn("completed", None)  # Cancels the request, and so ends the hook in any case.
    printed, errors = hook.stdout.read().decode().strip(), hook.stderr.read().decode().strip()
    if request is None:
        raise SaysoError(f"The hook's test call did not reach Sayso. The hook said: {errors or printed}")
    decision = Decision.from_request(request)
    is_allowed = decision.outcome == "approved"
    expected = protocol.answer_call(Verdict(is_allowed, "" if is_allowed else decision.note))
    if hook.wait() or printed != (json.dumps(expected) if expected else ""):
        raise SaysoError(f"The test call was {decision.outcome}, but the hook said: {errors or printed}")
    if is_allowed:
        raise SaysoError(f"The hook works, but {decision.by} approved a call to a tool that does not exist.")
    return f"A test call reached {credentials.url}, and was blocked without an approval."


def _cancel_probe(conversation: Conversation, hook: "subprocess.Popen[bytes]") -> Json | None:
    """The probe's request once the hook has ended, or None if it opened none."""
    with conversation.turn() as turn:
        listing = f"/requests?invocation_id={turn['run_id']}"
    deadline = time.monotonic() + PROBE_SECONDS
    while time.monotonic() < deadline:
        has_ended = hook.poll() is not None
        request: Json | None = next(iter(conversation.server.get(listing)["items"]), None)
        if has_ended:
            return request
        if request and request["status"] == "pending":
            with suppress(Refused):  # Someone answered first.
                reason = {"reason": "The test is over."}
                conversation.server.post(f"/requests/{request['hitl_id']}/cancel", reason)
        time.sleep(0.1)
    hook.kill()
    raise SaysoError(f"The hook did not answer a test call within {PROBE_SECONDS} seconds.")
