"""Runs of every driver with secrets planted wherever text can go."""

import json

from pydantic import BaseModel, SecretStr

from runs.agent import Agent, ToolContext, tool
from runs.models import HitlRequest, Invocation
from runs.search.index import catch_up
from tests.support import agents
from tests.support import remote_agents as agui
from tests.support.model import Turn

# Every secret holds one of these, and nothing else does. Each half of a split secret holds one too.
MARKS = ("q~z", "QZX7QZX7", "90817263")
KEY = "ghp_" + "QZX7" * 9
SCHEMA = {
    "type": "object",
    "properties": {
        "user": {"type": "string"},
        "password": {"type": "string", "writeOnly": True, "pattern": "^[^*]+$"},
        "pin": {"type": "integer", "format": "password"},
        "code": {"type": "string", "writeOnly": True},
    },
}
TOOLS = [{"type": "function", "function": {"name": "log_in", "parameters": SCHEMA}}]


def secret(name):
    """With characters that JSON, HTML, Markdown and URLs would each escape differently."""
    return f'q~z qzx{name} "<_é_>" q~z'


def leaks_in(text):
    return [text[max(0, at - 80) : at + 40] for mark in MARKS if (at := text.find(mark)) >= 0]


def ok(response):
    assert response.status_code < 300, response.content
    return response.json()


def arguments(password):
    return {
        "user": f"sample, whose password is {password}",
        "password": password,
        "pin": 90817263,
        "code": "q~z",
    }


def chat(password):
    function = {"name": "log_in", "arguments": json.dumps(arguments(password))}
    call = {"id": "c1", "type": "function", "function": function}
    return [
        {"role": "system", "content": f"Deploy with {KEY}"},
        {"role": "user", "content": f"Sign in with {password}"},
        {
            "role": "assistant",
            "content": f"Using {password}",
            "reasoning_content": password,
            "tool_calls": [call],
        },
        {
            "role": "tool",
            "tool_call_id": "c1",
            "content": json.dumps({"sent": password, "log": f"key:\n{KEY}"}),
        },
        {"role": "assistant", "content": f"Signed in with **{password}** and 90817263."},
    ]


class Form(BaseModel):
    answer: SecretStr


@tool(requires_permission=True)
def log_in(user: str, password: SecretStr, context: ToolContext) -> str:
    if not context.checkpoint:
        context.ask(f"And the answer, besides {password.get_secret_value()}?", form=Form)
    return f"Welcome, {password.get_secret_value()}. Your key is {KEY}"


@tool
def unlock(password: SecretStr) -> str:
    raise ValueError(f"{password.get_secret_value()!r} and {KEY} were refused")


def plant_hosted(monkeypatch, model, agent, reviewer):
    """Two runs of one session. The second knows the secrets only from the first."""
    said, edited, typed, ungated = map(secret, ("said", "edited", "typed", "ungated"))
    agents.host(monkeypatch, Agent(name="solo", instructions=f"Deploy with {KEY}", tools=[log_in, unlock]))
    model.play(
        Turn(f"Using {said}", calls=[("log_in", {"user": f"for {said}", "password": said})]),
        Turn(calls=[("unlock", {"password": ungated})]),
        Turn(f"I used {said}, {edited}, {typed} and {ungated}."),
    )
    given = {"vars": {"key": KEY}, "metadata": {"note": said}}
    run = agents.run_agent(agent, "solo", f"{'Please. ' * 23}Use {said}", **given)
    ok(reviewer.api.post(f"/invocations/{run.id}/steer", {"text": f"Mind {said}"}))
    edit = {"user": "sample", "password": edited}
    agents.decide(reviewer, agents.pending(run), "approve", arguments=edit, reason=f"{edited}, not {said}")
    agents.decide(reviewer, agents.pending(run), "respond", value={"answer": typed}, reason=f"It is {typed}")
    return [run, agents.run_agent(agent, "solo", f"Again, with {edited}", session_id=run.session_id)]


def plant_external(agent, reviewer):
    """No tools are declared, so only the request says what is secret, after the blocks have shown it."""
    password, token = secret("external"), secret("token")
    started = {"agent": "outside", "external": True, "input": f"Use {password}", "metadata": {"key": KEY}}
    run_id = ok(agent.api.post("/invocations", started))["id"]
    written = json.dumps(arguments(password))
    use = {"name": "log_in", "call_id": "c1", "status": "receiving"}
    events = [
        {
            "block_id": "said",
            "kind": "text",
            "op": "apply",
            "data": {"content": "Using ", "status": "streaming"},
        },
        *(
            {"block_id": "said", "op": "delta", "data": {"content": part}}
            for part in (password[:6], password[6:])
        ),
        *(
            {"block_id": "said", "op": "delta", "data": {"content": part}}
            for part in (" ", KEY[:20], KEY[20:])
        ),
        {"block_id": "use", "kind": "tool_use", "op": "apply", "data": use},
        *(
            {"block_id": "use", "op": "delta", "data": {"arguments_delta": written[at : at + 9]}}
            for at in range(0, len(written), 9)
        ),
        {"block_id": "use", "op": "patch", "data": {"arguments": arguments(password), "status": "success"}},
        {
            "block_id": "out",
            "kind": "tool_result",
            "op": "apply",
            "data": {"content": {password: [password]}},
        },
    ]
    ok(agent.api.post(f"/invocations/{run_id}/events", {"events": events}))
    ok(agent.api.post(f"/invocations/{run_id}/messages", {"messages": chat(password)}))
    catch_up()
    asked = {"invocation_id": run_id, "hitl_type": "permission", "tool_name": "log_in", "schema": SCHEMA}
    asked |= {"arguments": arguments(password), "data": {"purpose": password}, "metadata": {"is": password}}
    call = ok(agent.api.post("/requests", asked | {"tool_call_id": "c1", "block_id": "use"}))["hitl_id"]
    reviewer.pages.post(f"/inbox/{HitlRequest.objects.get(hitl_id=call).id}/comments/", {"comment": password})
    ok(
        reviewer.api.post(
            f"/requests/{call}/answer", {"decision": "approve", "reason": f"{password} is right"}
        )
    )
    ok(agent.api.post(f"/requests/{call}/start"))

    auth = {
        "invocation_id": run_id,
        "hitl_type": "external_auth",
        "data": {"auth_url": "https://example.com/"},
    }
    auth_id = ok(agent.api.post("/requests", auth))["hitl_id"]
    callback = ok(reviewer.api.get(f"/requests/{auth_id}"))["callback_id"]
    ok(agent.api.post(f"/callbacks/{callback}", {"access_token": token}))
    ok(agent.api.post(f"/requests/{call}/result", {"output": f"Took {password} and {token}"}))
    ok(agent.api.post(f"/invocations/{run_id}/finish", {"state": "completed", "output": {"used": password}}))

    waiting = started | {"session_id": str(Invocation.objects.get(id=run_id).session_id)}
    waiting_id = ok(agent.api.post("/invocations", waiting))["id"]
    ok(agent.api.post(f"/invocations/{waiting_id}/messages", {"messages": chat(password)[:3]}))
    ok(agent.api.post("/requests", asked | {"invocation_id": waiting_id}))
    return [Invocation.objects.get(id=each) for each in (run_id, waiting_id)]


def plant_remote(admin, server):
    password = secret("remote")
    schema = {"type": "object", "properties": {"approved": {"type": "boolean"}, "editedArgs": SCHEMA}}
    call = agui.call(name="log_in", arguments=json.dumps(arguments(password)))
    interrupt = agui.interrupted(agui.approval(responseSchema=schema, message=f"Use {password}?"))
    server.replies = [
        agui.sse(agui.STARTED, *agui.text(f"Using {password}"), *call, interrupt),
        agui.sse(agui.STARTED, agui.result(password), *agui.text(f"{password} {KEY}", "done"), agui.FINISHED),
    ]
    remote = agui.Remote(admin).register(server.url)
    remote.start(f"Use {password}")
    remote.decide("approve", reason=password)
    return [remote.run]


def plant_imported(import_file):
    before = list(Invocation.objects.values_list("id", flat=True))
    import_file({"messages": chat(secret("imported")), "tools": TOOLS, "metadata": {"key": KEY}})
    return list(Invocation.objects.exclude(id__in=before))
