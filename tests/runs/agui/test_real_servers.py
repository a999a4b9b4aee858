"""Decisions against real LangGraph and pydantic-ai servers, judged by which refunds ran."""

import re
from pathlib import Path

import httpx
import pytest

from tests.support.environments import python_with, quiet_environment
from tests.support.model import Turn
from tests.support.processes import ROOT, Process, free_port, is_listening
from tests.support.remote_agents import add_rule
from tests.support.runs import fresh

pytestmark = [pytest.mark.slow, pytest.mark.any_mode]

PACKAGES = [
    "ag-ui-langgraph==0.0.47",
    "langchain==1.7.1",
    "langchain-openai",
    "langgraph==1.3.6",
    "pydantic-ai-slim[ag-ui]==2.82.0",
    "fastapi",
    "uvicorn",
]
MIDDLEWARE = ["batched", "batched-older", "per-call", "per-call-older"]
EDITING = ["pydantic-ai", *MIDDLEWARE, "checked", "checked-older", "inbox", "inbox-older"]
ALL = [*EDITING, "truthy", "truthy-older"]


@pytest.fixture(scope="module")
def frameworks(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("frameworks")
    command = [python_with(*PACKAGES), Path(__file__).parent / "servers" / "frameworks.py", port]
    process = Process(command, folder / "log", env=quiet_environment(), cwd=folder)
    try:
        process.wait_until(lambda: is_listening(port), 240)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
            yield client
    finally:
        process.stop()
        print(process.output)


@pytest.fixture
def effects(frameworks):
    frameworks.get("/effects")
    return lambda: frameworks.get("/effects").json()


@pytest.fixture
def connect(remote, frameworks):
    # Nothing in its interrupt says that the `checked` node reads the specification's answers.
    return lambda path: remote.register(
        f"{frameworks.base_url}/{path}", dialect="spec" if path.startswith("checked") else None
    )


@pytest.mark.parametrize("path", [*ALL, "batched-no-ids", "truthy-no-ids", "batched-no-reject"])
def test_only_an_approval_runs_the_tool_and_no_refusal_wedges_the_thread(path, connect, effects):
    remote = connect(path)
    remote.start("A0")
    thread = remote.run.remote_thread.thread_id
    for number, refusal in enumerate(["deny", "expire", "cancel"], 1):
        assert remote.decide(refusal).state == "completed", remote.run.error
        assert effects() == []
        assert remote.follow_up(f"A{number}").state == "suspended", remote.run.error
    [request] = remote.pending
    assert (request.tool_name, request.arguments) == ("refund", {"order": "A3", "amount": 100})
    assert remote.decide("approve").state == "completed", remote.run.error
    assert effects() == [["A3", 100]]
    assert remote.run.remote_thread.thread_id == thread


@pytest.mark.parametrize("path", ALL)
def test_three_calls_at_once_are_decided_one_by_one(path, connect, effects):
    remote = connect(path)
    remote.start("A1 A2 A3")
    asked = {request.arguments["order"]: request for request in remote.pending}
    edit = {"arguments": {"order": "A1", "amount": 40}}
    if path not in EDITING:
        remote.answer(asked["A1"], "approve", status=422, **edit)
        edit = {}
    remote.answer(asked["A3"], "approve")
    assert remote.answer(asked["A1"], "approve", **edit).state == "suspended"
    assert effects() == []
    assert remote.answer(asked["A2"], "deny", reason="Too much.").state == "completed", remote.run.error
    assert effects() == [["A1", 40 if edit else 100], ["A3", 100]]

    if path in ("pydantic-ai", *MIDDLEWARE):
        assert [each["role"] for each in remote.messages] == ["user", "assistant", *["tool"] * 3, "assistant"]
        assert [each["status"] for each in remote.blocks("tool_use")] == ["success", "denied", "success"]
        assert "refunded 40 on A1" in fresh(asked["A1"]).result
        turn = fresh(asked["A1"]).message.body
        assert '"amount": 100' in turn["tool_calls"][0]["function"]["arguments"]
        assert any("Too much." in (each["content"] or "") for each in remote.messages)


@pytest.mark.parametrize("path", ["pydantic-ai", "batched", "per-call"])
def test_a_reply_reaches_the_agent_in_place_of_the_tools_result(path, connect, effects):
    remote = connect(path)
    remote.start()
    assert remote.decide("respond", value="I did it by hand.").state == "completed"
    assert effects() == []
    assert remote.messages[2]["content"] == "I did it by hand."


@pytest.mark.parametrize("path", ["batched-no-edit", "per-call-no-edit", "per-call-no-edit-older"])
def test_only_the_middlewares_allowed_decisions_are_offered(path, connect):
    remote = connect(path)
    remote.start()
    [request] = remote.pending
    assert (request.decisions, request.editable) == (["approve", "deny"], False)


def test_an_edit_is_checked_against_the_tools_own_schema(connect, effects):
    remote = connect("per-call")
    remote.start()
    remote.decide("approve", status=422, arguments={"order": "A1", "amount": "lots"})
    assert (remote.run.state, effects()) == ("suspended", [])


@pytest.mark.parametrize("path", ["hurried", "hurried-older"])
def test_a_nodes_deadline_becomes_the_requests(path, connect, effects):
    remote = connect(path)
    remote.start()
    assert remote.pending[0].expires_at is not None
    assert (remote.decide("expire").state, effects()) == ("completed", [])


@pytest.mark.parametrize("path", ["pydantic-ai", "batched", "per-call-older", "truthy"])
def test_a_conversation_goes_on_after_an_abort(path, connect, effects):
    remote = connect(path)
    remote.start("A1")
    remote.act("abort")
    remote.follow_up("A2")
    assert remote.decide("approve").state == "completed", remote.run.error
    assert effects() == [["A2", 100]]


def test_parallel_interrupts_without_ids_fail_and_name_the_remedy(connect, effects):
    run = connect("truthy-no-ids").start("A1 A2")
    assert (run.state, effects()) == ("failed", [])
    assert "emit_interrupt_outcome=True" in run.error


@pytest.mark.parametrize("path", ["tool-node", "tool-node-older", "tool-node-text", "tool-node-inbox"])
@pytest.mark.parametrize("decision", ["approve", "deny", "expire"])
def test_an_answer_in_a_tool_node_never_reaches_a_call_that_was_not_shown(path, decision, connect, effects):
    remote = connect(path)
    remote.start("A1 A2")
    [request] = remote.pending
    assert [call["arguments"]["order"] for call in request.data["calls"]] == ["A1", "A2"]
    assert not request.editable and request.message.role == "assistant"
    assert remote.decide(decision).state == "completed", remote.run.error
    assert remote.run.requests.count() == 1
    approved = decision == "approve"
    assert {order for order, _ in effects()} == ({"A1", "A2"} if approved else set())
    status = {"approve": "success", "deny": "denied", "expire": "skipped"}[decision]
    assert [each["status"] for each in remote.blocks("tool_use")] == [status] * 2
    assert ("refunded 100 on A2" in (fresh(request).result or "")) == approved


@pytest.mark.parametrize(("decision", "ran"), [("approve", {"A1", "A2"}), ("deny", set())])
def test_a_tool_node_in_a_subgraph_is_decided_as_a_whole_too(decision, ran, connect, effects):
    remote = connect("tool-node-subgraph")
    remote.start("A1 A2")
    assert [call["arguments"]["order"] for call in remote.pending[0].data["calls"]] == ["A1", "A2"]
    assert (remote.decide(decision).state, remote.run.requests.count()) == ("completed", 1), remote.run.error
    assert {order for order, _ in effects()} == ran


@pytest.mark.parametrize("denied", ["A1", "A2"])
def test_a_rule_that_denies_one_call_of_a_tool_node_stops_them_all(denied, admin, connect, effects):
    add_rule(admin, effect="allow")
    add_rule(admin, effect="deny", when=[{"path": "order", "op": "eq", "value": denied}])
    run = connect("tool-node").start("A1 A2")
    assert (run.state, run.requests.get().outcome, effects()) == ("completed", "denied", [])


@pytest.mark.parametrize("path", ["own-tasks", "per-call", "batched"])
def test_calls_with_tasks_of_their_own_are_still_decided_one_by_one(path, connect, effects):
    remote = connect(path)
    remote.start("A1 A2 A3?")
    asked = {request.arguments["order"]: request for request in remote.pending}
    remote.answer(asked.pop("A1"), "deny")
    assert remote.answer(asked.pop("A2"), "approve").state == "completed", remote.run.error
    assert (effects(), asked) == ([["A2", 100]], {})


def test_arguments_that_came_in_one_chunk_are_shown(admin, connect):
    remote = connect("per-call")
    remote.start("A1? A2")
    assert remote.blocks("tool_use")[0]["arguments"] == {"order": "A1?", "amount": 100}
    assert b"lookup(order=" in admin.pages.get(remote.pending[0].get_absolute_url()).content


@pytest.mark.parametrize("path", ["batched", "per-call"])
def test_an_argument_that_the_adapter_drops_from_its_interrupt_is_still_shown(path, connect):
    [request] = connect(path).start("A1!").requests.all()
    assert request.arguments == {"order": "A1!", "amount": 100, "config": {"force": True}}


@pytest.mark.parametrize("path", ["how-many", "how-many-older"])
def test_a_question_with_no_schema_can_be_answered_with_a_number(path, admin, connect, effects):
    remote = connect(path)
    remote.start()
    page = remote.pending[0].get_absolute_url()
    assert b'name="reply_type"' in admin.pages.get(page).content
    form = {"do": "reply", "revision": 0, "reply_type": "number"}
    for wrong in ("three", "true", "NaN", "1e999"):
        assert admin.pages.post(f"{page}answer/", form | {"reply": wrong}).status_code < 500
        assert remote.pending
    admin.pages.post(f"{page}answer/", form | {"reply": "3"})
    assert (remote.work().state, effects()) == ("completed", [["A1", 6]])


def test_an_agent_inbox_graph_is_answered_within_its_config(connect, effects):
    remote = connect("inbox-strict")
    remote.start()
    [request] = remote.pending
    assert (request.hitl_type, request.data["message"]) == ("permission", "Send this refund?")
    assert (request.decisions, request.editable) == (["approve", "deny", "respond"], False)
    assert remote.decide("deny", reason="No.").output == "The call was refused and did not run. No."
    remote.follow_up("A2")
    assert (remote.decide("respond", value="Done by hand.").output, effects()) == ("Done by hand.", [])


def test_the_example_in_the_docs_works(remote, model, tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "ag-ui.md").read_text(), re.DOTALL)
    (tmp_path / "billing.py").write_text(example)
    model.play(Turn(calls=[("refund", {"order_id": "A-1042", "amount": 480})]), Turn("Done."))
    port = free_port()
    command = [python_with(*PACKAGES), "-m", "uvicorn", "billing:app", "--host", "127.0.0.1", "--port", port]
    process = Process(
        command, tmp_path / "log", env=quiet_environment() | {"MODEL": "scripted"}, cwd=tmp_path
    )
    try:
        process.wait_until(lambda: is_listening(port), 240)
        remote.register(f"http://127.0.0.1:{port}/agent").start("Refund 480 on order A-1042.")
        assert remote.decide("approve", arguments={"order_id": "A-1042", "amount": 40}).output == "Done."
    finally:
        process.stop()
        print(process.output)
    assert "Refunded 40.0 on A-1042." in model.requests[-1]["messages"][-1]["content"]
