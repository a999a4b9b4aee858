import json
from datetime import timedelta

import pytest
from django.utils import timezone

from runs.models import Driver, HitlRequest, Invocation
from tests.support.runs import REFUND_SCHEMA, ask, at_once, external_run, fresh

ARGUMENTS = {"order_id": "A-1", "amount": 480.0}
REFUND = {
    "hitl_type": "permission",
    "hitl_id": "r1",
    "tool_name": "refund",
    "arguments": ARGUMENTS,
    "schema": REFUND_SCHEMA,
}
APPROVE = {"decision": "approve"}


def code(response):
    return response.status_code, response.json()["error"]["code"]


def own_run():
    return Invocation.objects.get()


def test_ask_edit_spend_report(agent, reviewer):
    created = agent.api.post("/requests", REFUND)
    assert (created.status_code, created.json()["status"], created.json()["answer"]) == (201, "pending", None)
    assert created.json()["schema"] == REFUND_SCHEMA
    assert (own_run().agent, own_run().state) == ("bot", "suspended")
    assert code(agent.api.post("/requests/r1/start")) == (409, "not_approved")

    edit = ARGUMENTS | {"amount": 48}
    answered = reviewer.api.post(
        "/requests/r1/answer", APPROVE | {"arguments": edit, "reason": "Typo"}
    ).json()
    answer = answered["answer"]
    assert (answer["arguments"], answer["by"], answer["reason"]) == (edit, "reviewer", "Typo")
    assert answered["original_arguments"] == ARGUMENTS
    assert HitlRequest.objects.get().delivered_at is None
    assert agent.api.get("/requests/r1").json() == answered
    assert HitlRequest.objects.get().delivered_at is not None

    assert code(agent.api.post("/requests/r1/result", {"output": "early"})) == (409, "not_started")
    assert agent.api.post("/requests/r1/start").json()["call"]["outcome"] == "unknown"
    assert code(agent.api.post("/requests/r1/start")) == (409, "already_started")
    assert reviewer.api.post("/requests/r1/cancel").status_code == 409
    assert own_run().state == "running"

    call = agent.api.post("/requests/r1/result", {"output": {"ok": True}}).json()["call"]
    assert (call["outcome"], call["output"], own_run().state) == ("succeeded", {"ok": True}, "completed")
    assert agent.api.post("/requests/r1/result", {"output": {"ok": True}}).status_code == 200
    assert code(agent.api.post("/requests/r1/result", {"output": "other"})) == (409, "already_reported")


def test_a_request_s_own_run_ends_with_it(agent, reviewer):
    def state(hitl_id):
        return HitlRequest.objects.get(hitl_id=hitl_id).invocation.state

    for hitl_id in ("denied", "failed"):
        agent.api.post("/requests", REFUND | {"hitl_id": hitl_id})
    reviewer.api.post("/requests/denied/answer", {"decision": "deny"})
    reviewer.api.post("/requests/failed/answer", APPROVE)
    agent.api.post("/requests/failed/start")
    agent.api.post("/requests/failed/result", {"output": "No funds", "is_error": True})
    assert (state("denied"), state("failed")) == ("completed", "failed")


def test_the_same_id_meets_the_same_request_whatever_its_run(agent, outsider):
    first = agent.api.post("/requests", REFUND).json()
    again = agent.api.post("/requests", REFUND | {"invocation_id": str(external_run(agent).id)})
    assert (again.status_code, again.json()) == (200, first)
    for change in ({"arguments": ARGUMENTS | {"amount": 1}}, {"tool_name": "pay"}, {"data": {"a": 1}}):
        assert code(agent.api.post("/requests", REFUND | change)) == (409, "hitl_id_taken")
    assert outsider.api.post("/requests", REFUND).status_code == 201


def test_racing_callers_open_one_request_and_spend_it_once(transactional_db, agent, reviewer):
    def statuses(path, body=None):
        return sorted(each.status_code for each in at_once(*[lambda: agent.api.post(path, body)] * 6))

    assert statuses("/requests", REFUND) == [200] * 5 + [201]
    assert Invocation.objects.count() == 1
    reviewer.api.post("/requests/r1/answer", APPROVE)
    assert statuses("/requests/r1/start") == [200] + [409] * 5


def test_who_may_do_what(agent, reviewer, annotator, outsider):
    assert reviewer.api.post("/requests", REFUND).status_code == 403
    agent.api.post("/requests", REFUND)
    assert agent.api.post("/requests/r1/answer", APPROVE).status_code == 403
    assert annotator.api.post("/requests/r1/answer", APPROVE).status_code == 403
    assert annotator.api.post("/requests/r1/cancel").status_code == 403
    assert outsider.api.get("/requests/r1").status_code == 404
    assert outsider.api.get("/requests").json()["items"] == []
    for verb, body in {"answer": APPROVE, "cancel": None, "start": None, "result": {"output": 1}}.items():
        assert outsider.api.post(f"/requests/r1/{verb}", body).status_code == 404
    reviewer.api.post("/requests/r1/answer", APPROVE)
    assert reviewer.api.post("/requests/r1/start").status_code == 403


def test_a_late_answer_is_told_who_decided(agent, reviewer, teammate):
    agent.api.post("/requests", REFUND)
    assert reviewer.api.post("/requests/r1/answer", APPROVE | {"argumnets": {}}).status_code == 422
    bad_edit = reviewer.api.post("/requests/r1/answer", APPROVE | {"arguments": ARGUMENTS | {"amount": "x"}})
    assert bad_edit.json()["error"]["message"].startswith("arguments.amount: ")
    assert reviewer.api.post("/requests/r1/answer", APPROVE | {"revision": 1}).status_code == 409
    assert [reviewer.api.post("/requests/r1/answer", APPROVE).status_code for _ in "12"] == [200, 200]
    late = teammate.api.post("/requests/r1/answer", {"decision": "deny"})
    assert late.status_code == 409
    assert "reviewer already approved" in late.json()["error"]["message"]


def test_an_approval_cannot_be_spent_while_paused_or_once_withdrawn(agent, reviewer):
    run = agent.api.post("/requests", REFUND).json()["invocation_id"]
    reviewer.api.post("/requests/r1/answer", APPROVE)
    reviewer.api.post(f"/invocations/{run}/pause")
    assert code(agent.api.post("/requests/r1/start")) == (409, "paused")
    withdrawn = reviewer.api.post("/requests/r1/cancel", {"reason": "Wrong order"}).json()
    assert (withdrawn["status"], withdrawn["answer"], withdrawn["reason"]) == (
        "cancelled",
        None,
        "Wrong order",
    )
    assert code(agent.api.post("/requests/r1/start")) == (409, "not_approved")


def test_an_agent_token_cannot_act_for_a_hosted_run(agent, reviewer):
    run = external_run(agent)
    ask(run, hitl_id="r1")
    ask(run, "external_auth", hitl_id="auth", data={"auth_url": "https://example.com/"})
    secret = HitlRequest.objects.get(hitl_id="auth").callback.callback_id
    reviewer.api.post("/requests/r1/answer", APPROVE)
    Invocation.objects.update(driver=Driver.HOSTED)
    assert code(agent.api.post("/requests/r1/start")) == (409, "not_external")
    another = REFUND | {"hitl_id": "r2", "invocation_id": str(run.id)}
    assert code(agent.api.post("/requests", another)) == (409, "not_external")
    assert secret not in agent.api.get("/requests").text + agent.api.get("/requests/auth").text
    assert reviewer.api.get("/requests/auth").json()["callback_id"] == secret


def test_an_external_agent_is_given_what_its_callback_brought(agent, reviewer, client):
    assert (
        agent.api.post("/requests", {"hitl_type": "external_auth", "hitl_id": "a"}).json()["callback_id"]
        is None
    )
    client.get(f"/api/v1/callbacks/{reviewer.api.get('/requests/a').json()['callback_id']}?code=sample-code")
    assert agent.api.get("/requests/a").json()["answer"]["value"] == {"code": "sample-code"}
    assert "sample-code" not in reviewer.api.get("/requests/a").text


def test_secret_arguments_reach_only_the_agent_and_those_who_decide(agent, reviewer, annotator):
    schema = {"properties": {"pin": {"writeOnly": True}}}
    agent.api.post("/requests", REFUND | {"arguments": {"pin": "sample-pin"}, "schema": schema})
    reviewer.api.post("/requests/r1/answer", APPROVE)
    sees = ["sample-pin" in member.api.get("/requests/r1").text for member in (agent, reviewer, annotator)]
    assert sees == [True, True, False]


def test_an_overdue_request_reads_as_expired(agent):
    assert agent.api.post("/requests", REFUND | {"expires_in": 60}).json()["expires_at"]
    HitlRequest.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    expired = agent.api.get("/requests/r1").json()
    assert (expired["status"], expired["answer"]) == ("expired", None)


def test_an_agent_can_rule_out_edits_and_replies(agent, reviewer):
    agent.api.post("/requests", REFUND | {"editable": False, "decisions": ["approve", "deny"]})
    for answer in (APPROVE | {"arguments": ARGUMENTS | {"amount": 1}}, {"decision": "respond", "value": "x"}):
        assert reviewer.api.post("/requests/r1/answer", answer).status_code == 422


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"hitl_type": ""}, "hitl_type"),
        ({"hitl_id": "a/b"}, "hitl_id"),
        ({"hitl_id": "a\0"}, "hitl_id"),
        ({"tool_name": None}, "tool_name"),
        ({"arguments": [1]}, "arguments"),
        ({"arguments": {"order_id": "A-1"}}, "arguments.amount"),
        ({"data": {"n": float("nan")}}, "data.n"),
        ({"schema": {"type": "nonsense"}}, "schema.type"),
        ({"expires_in": -1}, "expires_in"),
        ({"expires_in": 1e300}, "expires_in"),
        ({"decisions": ["approve"]}, "decisions"),
        ({"hitl_type": "ask_user", "data": {"options": "eu"}}, "data.options"),
    ],
)
def test_a_bad_request_names_the_field_and_leaves_no_run(agent, change, field):
    refused = agent.api.post("/requests", REFUND | change)
    assert refused.status_code == 422
    assert refused.json()["error"]["message"].startswith(f"{field}: ")
    assert not Invocation.objects.exists()


def test_awkward_json_comes_back_exactly(agent, reviewer):
    awkward = {"z": "a\0b", "\ud800": "\udfff", "a": [10**40, 1.0, True], "": {}}
    body = {
        "hitl_type": "permission",
        "hitl_id": "r1",
        "tool_name": "t",
        "arguments": awkward,
        "data": awkward,
    }
    assert agent.api.post("/requests", body).status_code == 201
    reviewer.api.post("/requests/r1/answer", APPROVE | {"reason": "a\0\ud800"})
    agent.api.post("/requests/r1/start")
    agent.api.post("/requests/r1/result", {"output": awkward})
    shown = agent.api.get("/requests").json()["items"][0]
    for value in (shown["data"], shown["answer"]["arguments"], shown["call"]["output"]):
        assert json.dumps(value) == json.dumps(awkward)


def test_the_list_filters_in_a_fixed_number_of_queries(agent, reviewer, django_assert_max_num_queries):
    asked = [ask(external_run(agent)) for _ in range(8)]
    reviewer.api.post(f"/requests/{asked[0].hitl_id}/answer", APPROVE)
    with django_assert_max_num_queries(6):  # One of them measures the rows.
        pending = agent.api.get("/requests", {"status": "pending"}).json()["items"]
    assert [each["hitl_id"] for each in pending] == [each.hitl_id for each in asked[1:]]
    (only,) = agent.api.get("/requests", {"invocation_id": asked[0].invocation_id}).json()["items"]
    assert only["status"] == fresh(asked[0]).status == "answered"
