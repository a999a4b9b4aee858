import pytest

from runs.models import Driver, Invocation, State
from tests.support.runs import ask, external_run, fresh


def start(member, **body):
    return member.api.post("/invocations", {"agent": "billing", "external": True} | body)


def test_an_external_run_starts_running_and_reads_back(agent, annotator, settings):
    created = start(agent, input="Refund A-1", metadata={"z": 1, "a": 2**70})
    run = created.json()
    assert created.status_code == 201
    assert (run["agent"], run["driver"], run["state"]) == ("billing", "external", "running")
    assert (run["input"], run["output"], run["error"], run["usage"]) == ("Refund A-1", None, None, {})
    assert list(run["metadata"].items()) == [("z", 1), ("a", 2**70)]
    assert run["url"] == f"{settings.SAYSO_URL}/runs/{run['id']}/"
    assert annotator.api.get(f"/invocations/{run['id']}").json() == run


def test_an_unknown_agent_is_refused_unless_it_is_external(agent):
    refused = start(agent, external=False)
    assert refused.status_code == 422
    assert "agent: there is no agent named 'billing'" in refused.json()["error"]["message"]


def test_a_session_takes_one_run_at_a_time(agent, outsider):
    first = start(agent).json()
    assert start(agent, session_id=first["session_id"]).status_code == 409
    assert start(outsider, session_id=first["session_id"]).status_code == 404
    agent.api.post(f"/invocations/{first['id']}/finish", {"state": "completed"})
    assert start(agent, session_id=first["session_id"]).json()["session_id"] == first["session_id"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("{", 400, "body: is not JSON"),
        (b"\xff\xfe{", 400, "body: is not JSON"),
        ("[]", 422, "body: "),
        ("", 422, "body: "),
        ("{}", 422, "agent: Field required"),
        ('{"agent": "a\\u0000", "external": true}', 422, "agent: may not hold NUL"),
        ('{"agent": "a\\ud800", "external": true}', 422, "agent: "),
        ('{"agent": "a", "external": true, "input": 5}', 422, "input: "),
        ('{"agent": "a", "external": true, "vars": {"x": [NaN]}}', 422, "vars.x[0]: NaN"),
        ('{"agent": "a", "external": true, "session_id": ""}', 422, "session_id: "),
        ('{"agent": "a", "external": true, "tools": [{"function": 1}]}', 422, "tools[0].function: "),
        pytest.param(
            '{"agent": "a", "vars": {"x": ' + "[" * 200 + "]" * 200 + "}}", 422, "vars.x", id="deep"
        ),
        pytest.param("[" * 100_000, 422, "body: nests deeper", id="endless"),
    ],
)
def test_a_bad_body_names_the_field(agent, body, status, message):
    refused = agent.api.post("/invocations", body)
    assert refused.status_code == status
    assert refused.json()["error"]["message"].startswith(message)
    assert not Invocation.objects.exists()


def test_a_body_that_is_too_large_is_a_413(agent, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 100
    for headers in ({}, {"Idempotency-Key": "k"}):
        assert agent.api.post("/invocations", {"agent": "a" * 150}, headers=headers).status_code == 413


def test_lists_page_by_cursor_and_filter(agent, outsider):
    ids = [str(external_run(agent, agent=name).id) for name in "ababa"]
    external_run(outsider)
    first = agent.api.get("/invocations", {"limit": 3}).json()
    external_run(agent, agent="late")
    second = agent.api.get("/invocations", {"limit": 3, "cursor": first["next"]}).json()
    assert [run["id"] for run in first["items"] + second["items"]] == ids[::-1]
    assert second["next"] is None
    assert len(agent.api.get("/invocations", {"agent": "b", "state": "running"}).json()["items"]) == 2
    for query in ({"cursor": "x"}, {"limit": 1001}, {"limit": 0}, {"state": "asleep"}):
        refused = agent.api.get("/invocations", query)
        assert refused.status_code == 422
        assert refused.json()["error"]["message"].startswith(next(iter(query)))


def test_nothing_is_open_without_a_token_or_to_another_project(agent, outsider, client):
    path = f"/invocations/{external_run(agent).id}"
    assert client.get(f"/api/v1{path}").json()["error"]["code"] == "unauthenticated"
    assert agent.api.get("/invocations/not-an-id").status_code == 404
    for tail in ("", "/blocks", "/messages"):
        assert outsider.api.get(path + tail).status_code == 404
    body = {"text": "x", "events": [], "messages": [], "state": "failed"}
    for verb in ("steer", "pause", "resume", "abort", "retry", "events", "messages", "guidance", "finish"):
        assert outsider.api.post(f"{path}/{verb}", body).status_code == 404


def test_only_a_person_undoes_a_pause(agent, reviewer, annotator):
    path = f"/invocations/{external_run(agent).id}"
    assert annotator.api.post(f"{path}/pause").status_code == 403
    assert agent.api.post(f"{path}/pause").json()["state"] == "paused"
    assert agent.api.post(f"{path}/resume").status_code == 403
    assert reviewer.api.post(f"{path}/resume").json()["state"] == "running"
    assert reviewer.api.post(f"{path}/resume").status_code == 409


def test_abort_cancels_requests_and_ends_steering(agent, reviewer):
    run = external_run(agent)
    request = ask(run)
    assert reviewer.api.post(f"/invocations/{run.id}/abort").json()["state"] == "aborted"
    assert fresh(request).status == "cancelled"
    assert reviewer.api.post(f"/invocations/{run.id}/steer", {"text": "Stop"}).status_code == 409


def test_retry_queues_only_a_failed_run_that_sayso_drives(agent, reviewer):
    run = external_run(agent)
    Invocation.objects.update(state=State.FAILED)
    assert reviewer.api.post(f"/invocations/{run.id}/retry").status_code == 409
    Invocation.objects.update(driver=Driver.HOSTED)
    assert agent.api.post(f"/invocations/{run.id}/retry").status_code == 403
    assert reviewer.api.post(f"/invocations/{run.id}/retry").json()["state"] == "queued"
