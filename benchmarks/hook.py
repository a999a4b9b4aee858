"""What `sayso-hook` adds to a coding agent's tool call."""

import json
import sys
import uuid

from benchmarks.bench import median_times, running
from tests.support.coding_agents import Laptop, finish, reply

ROUNDS = 41


def hook(folder):
    with running(folder) as deployment:
        deployment.api().post("/rules", json={"tool": "Bash", "effect": "allow"}).raise_for_status()
        token = deployment.run("token", "--agent", "laptop").strip()
        laptop = Laptop(folder / "laptop", deployment.urls[0], token)
        common, call = {"session_id": "s", "cwd": str(laptop.project)}, {}

        def before():
            call.update(tool_name="Bash", tool_input={"command": "git status"}, tool_use_id=uuid.uuid4().hex)
            answer = reply(laptop.send("claude-code", common | call | {"hook_event_name": "PreToolUse"}))
            assert answer["hookSpecificOutput"]["permissionDecision"] == "allow", json.dumps(answer)

        def after():
            event = common | call | {"hook_event_name": "PostToolUse", "tool_response": "clean"}
            reply(laptop.send("claude-code", event))

        def baseline():
            finish(laptop.start(sys.executable, "-c", "import json, urllib.request"))

        python, decided, reported = median_times([baseline, before, after], ROUNDS)
    yield f"Python with json and urllib.request: {python:.0f} ms", None
    yield (
        f"a call that a rule allows: {decided:.0f} ms, or {decided / python:.1f} times",
        decided <= 3 * python,
    )
    yield f"its result: {reported:.0f} ms", None
