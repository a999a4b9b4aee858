"""Exchanges recorded from LangGraph and pydantic-ai servers, played back to the driver."""

import json

import pytest

from runs.agui.chat import to_chat
from tests.runs.agui.test_wire import parse

APPROVE, EXPIRE = ("approve", {}), ("expire", {})
EDIT = ("approve", {"arguments": {"order": "A1", "amount": 40}})
DENY = ("deny", {"reason": "too much"})

# The recordings whose resumes are right, with the decisions that should produce exactly those resumes.
RIGHT = {
    "langgraph/checked-approve": [APPROVE],
    "langgraph/checked-deny": [DENY],
    "langgraph/checked-edit": [EDIT],
    "langgraph/checked-legacy-approve": [APPROVE],
    "langgraph/checked-lost-checkpoint": [APPROVE],
    "langgraph/hitl-approve": [APPROVE],
    "langgraph/hitl-deny": [DENY],
    "langgraph/hitl-edit": [EDIT],
    "langgraph/hitl-legacy-approve": [APPROVE],
    "langgraph/hitl-multi-mixed": [EDIT, DENY, APPROVE],
    "langgraph/hitl-respond": [("respond", {"value": "did it by hand"})],
    "langgraph/parallel-single-entry-map": [APPROVE, ("deny", {})],
    "langgraph/percall-approve": [APPROVE],
    "langgraph/percall-deny": [DENY],
    "langgraph/percall-edit": [EDIT],
    "langgraph/percall-multi-single-entry-map": [EDIT, DENY, APPROVE],
    "langgraph/truthy-deny": [DENY],
    "langgraph/twice-two-answers": [("respond", {"value": "one"}), ("respond", {"value": "two"})],
    "pydantic-ai/approve": [APPROVE],
    "pydantic-ai/cancel": [EXPIRE],
    "pydantic-ai/deny": [DENY],
    "pydantic-ai/edit": [EDIT],
    "pydantic-ai/multi-approve": [APPROVE] * 3,
    "pydantic-ai/multi-mixed": [EDIT, DENY, EXPIRE],
}


def load(folder, name):
    return json.loads((folder / name).read_text())


def start(remote, server, folder, name, **options):
    server.replies = [path.read_bytes() for path in sorted(folder.glob("response*.sse"))]
    server.posts.clear()
    body = {"name": name, "url": server.url, **options}
    assert remote.admin.api.post("/agents", body).status_code == 201
    return remote.start(load(folder, "request1.json")["messages"][0]["content"], agent=name)


@pytest.mark.parametrize("name", RIGHT)
def test_our_resume_is_the_one_that_worked(name, corpus, remote, server):
    folder = corpus / "ag-ui" / name
    reads_the_specification = "checked" in name or "parallel" in name
    start(remote, server, folder, "remote", dialect="spec" if reads_the_specification else None)
    for decision, fields in RIGHT[name]:
        remote.answer(remote.pending[0], decision, **fields)

    assert len(server.posts) == len(list(folder.glob("request*.json")))
    assert len({post["runId"] for post in server.posts}) == len(server.posts)
    for number, sent in enumerate(server.posts[1:], 2):
        recorded = load(folder, f"request{number}.json")
        assert sent["resume"] == recorded["resume"]
        assert sent["state"] == recorded["state"]
        assert sent["threadId"] == server.posts[0]["threadId"]
        assert list(map(to_chat, sent["messages"])) == list(map(to_chat, recorded["messages"]))


@pytest.mark.slow
def test_every_recording_is_read_as_it_was_observed(corpus, remote, server):
    """Each is denied throughout: whatever the recorded client sent, ours must send a safe refusal."""
    folders = sorted(path.parent for path in corpus.glob("ag-ui/*/*/observed.json"))
    assert len(folders) == 72
    for folder in folders:
        observed = load(folder, "observed.json")
        start(remote, server, folder, f"{folder.parent.name} {folder.name}")
        for number, seen in enumerate(observed["runs"], 1):
            assert len(server.posts) == number, folder
            asked = list(dict.fromkeys(request.metadata["interrupt_id"] for request in remote.pending))
            assert asked == seen["interrupt_ids"], folder
            if seen["error"]:
                assert remote.run.state == "failed" and seen["error"][:80] in remote.run.error, folder
            elif not asked:
                assert remote.run.state == "completed", folder
            if not asked or number == len(observed["runs"]):
                break
            pending = remote.pending
            for request in pending:
                remote.answer(request, "deny")
            assert server.posts[-1]["resume"] == refusal(observed["path"], asked, len(pending)), folder


def refusal(path, ids, calls):
    if path == "/agent":
        return [{"interruptId": each, "status": "resolved", "payload": {"approved": False}} for each in ids]
    one = {"/hitl": {"decisions": [{"type": "reject"}] * calls}, "/percall": {"type": "reject"}}.get(
        path.removesuffix("-legacy"), False
    )
    payload = dict.fromkeys(ids, one) if len(ids) > 1 else one
    return [{"interruptId": ids[0], "status": "resolved", "payload": payload}]


def test_every_recorded_stream_parses(corpus):
    for observed in corpus.glob("ag-ui/*/*/observed.json"):
        for number, seen in enumerate(json.loads(observed.read_text())["runs"], 1):
            events = parse([(observed.parent / f"response{number}.sse").read_bytes()])
            assert events[-1].type == seen["last"]
            assert [event.content for event in events if event.type == "TOOL_CALL_RESULT"] == seen[
                "tool_results"
            ]
