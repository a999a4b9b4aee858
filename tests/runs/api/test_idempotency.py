import hashlib
import json
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from reviews.models.annotations import Annotation
from runs.actions.replies import forget_old_replies
from runs.actions.retention import prune
from runs.actions.runs import start_run
from runs.external import requests
from runs.models import Driver, Invocation, Rule, Token, fast_sql
from runs.models.replies import StoredReply
from tests.support.runs import ask, at_once, external_run, fresh

KEY = {"Idempotency-Key": "k1"}
RUN = {"agent": "billing", "external": True}


def test_a_repeat_gets_the_first_reply_and_has_no_effect(agent):
    first, second = (agent.api.post("/invocations", RUN, headers=KEY) for _ in "12")
    assert (second.status_code, second.content) == (201, first.content)
    assert second.headers["Idempotent-Replayed"] == "true"
    assert Invocation.objects.count() == 1


def test_it_covers_routes_that_know_nothing_of_it(admin):
    for _ in "12":
        assert admin.api.post("/rules", {"tool": "refund", "effect": "deny"}, headers=KEY).status_code == 201
    assert Rule.objects.count() == 1


def test_a_key_belongs_to_one_token_and_one_call(agent, admin):
    agent.api.post("/invocations", RUN, headers=KEY)
    reused = agent.api.post("/invocations", RUN | {"input": "Other"}, headers=KEY)
    assert (reused.status_code, reused.json()["error"]["code"]) == (409, "key_reused")
    admin.api.post("/invocations", RUN, headers=KEY)
    assert Invocation.objects.count() == 2
    Token.objects.filter(user=None).delete()
    assert agent.api.post("/invocations", RUN, headers=KEY).status_code == 401


def test_a_refusal_does_not_use_up_the_key(agent):
    assert agent.api.post("/invocations", {}, headers=KEY).status_code == 422
    assert agent.api.post("/invocations", RUN, headers=KEY).status_code == 201


def test_twins_sent_at_once_have_one_effect(transactional_db, agent):
    run = external_run(agent)
    body = {"events": [{"block_id": "b", "op": "delta", "data": {"content": "once"}}]}
    replies = at_once(*[lambda: agent.api.post(f"/invocations/{run.id}/events", body, headers=KEY)] * 8)
    assert [reply.json() for reply in replies] == [{"seq": 1}] * 8
    assert fresh(run).seq == 1


def test_the_effect_is_undone_if_its_reply_cannot_be_stored(agent, monkeypatch):
    def insert(rows):
        if rows and isinstance(rows[0], StoredReply):
            raise OSError("The disk is full.")
        original(rows)

    original = fast_sql.insert
    monkeypatch.setattr(fast_sql, "insert", insert)
    with pytest.raises(OSError, match="disk is full"):
        agent.api.post("/invocations", RUN, headers=KEY)
    assert not Invocation.objects.exists()


def test_replies_are_forgotten_after_a_day(agent):
    agent.api.post("/invocations", RUN, headers=KEY)
    StoredReply.objects.update(created_at=timezone.now() - timedelta(hours=25))
    agent.api.post("/invocations", RUN, headers={"Idempotency-Key": "k2"})
    forget_old_replies()
    assert StoredReply.objects.count() == 1


SECRET = "hunter2-" * 100


def gated_call(agent, admin):
    """Each call that an agent and an admin make, with its reply."""
    calls = []

    def post(member, path, body=None):
        key = f"k{len(calls)}"
        reply = member.api.post(path, body or {}, headers={"Idempotency-Key": key})
        assert reply.status_code < 300, reply.text
        calls.append((member, path, body or {}, key, reply))
        return reply.json()

    run = post(agent, "/invocations", RUN | {"input": SECRET})["id"]
    call = {"tool_name": "login", "arguments": {"password": SECRET}, "invocation_id": run}
    post(agent, "/requests", {"hitl_type": "permission", "hitl_id": "h ?%1"} | call)
    post(admin, "/requests/h%20%3F%251/answer", {"decision": "approve"})
    post(admin, f"/invocations/{run}/steer", {"text": SECRET})
    post(agent, f"/invocations/{run}/guidance")
    post(agent, "/requests/h%20%3F%251/start")
    post(agent, "/requests/h%20%3F%251/result", {"output": SECRET})
    post(agent, f"/invocations/{run}/finish", {"state": "completed", "output": SECRET})
    post(admin, "/annotations", {"invocation_id": run, "note": SECRET})
    return calls


def store_as_the_first_release_did(calls):
    StoredReply.objects.all().delete()
    for member, path, body, key, reply in calls:
        StoredReply.objects.create(
            key=hashlib.sha256(f"{member.caller.token.digest}\n{key}".encode()).hexdigest(),
            fingerprint=hashlib.sha256(f"/api/v1{path}\n{json.dumps(body)}".encode()).hexdigest(),
            status=reply.status_code,
            content_type=reply["Content-Type"],
            body=reply.content,
            created_at=timezone.now() - timedelta(hours=1),
        )


def migrate():
    import_module("runs.migrations.0015_shrink_stored_replies").shrink(apps, None)


def replies_with_secret():
    return sum(b"hunter2" in bytes(each.body) for each in StoredReply.objects.all())


def prune_everything(admin):
    Annotation.objects.all().delete()
    list(prune(timezone.now(), by=admin.caller))
    assert not Invocation.objects.exists()


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_replies_hold_no_copy_of_a_request_and_go_with_their_run(agent, admin, is_upgraded):
    calls = gated_call(agent, admin)
    if is_upgraded:
        store_as_the_first_release_did(calls)
        migrate()
    assert replies_with_secret() == 2  # The guidance and the annotation.
    for member, path, body, key, first in calls:
        again = member.api.post(path, body, headers={"Idempotency-Key": key})
        assert (again.status_code, again["Idempotent-Replayed"]) == (first.status_code, "true")
        assert again.json().keys() == first.json().keys()
        if "hitl_id" in first.json():
            assert again.json()["call"]["outcome"] == "succeeded"
    prune_everything(admin)
    assert replies_with_secret() == 0
    member, path, body, key, _ = calls[0]
    assert member.api.post(path, body, headers={"Idempotency-Key": key}).status_code == 404
    assert not Invocation.objects.exists()


def test_the_upgrade_drops_replies_whose_run_was_pruned_before(agent, admin):
    calls = gated_call(agent, admin)
    prune_everything(admin)
    store_as_the_first_release_did(calls)
    migrate()
    assert replies_with_secret() == 0


def test_twins_that_spend_one_approval_are_both_told_that_they_did(transactional_db, agent, reviewer):
    path = f"/requests/{ask(external_run(agent)).hitl_id}"
    reviewer.api.post(f"{path}/answer", {"decision": "approve"})
    replies = at_once(*[lambda: agent.api.post(f"{path}/start", {}, headers=KEY)] * 6)
    assert [reply.status_code for reply in replies] == [200] * 6
    assert sum(reply.has_header("Idempotent-Replayed") for reply in replies) == 5


def test_a_key_does_not_lift_the_masking(agent, reviewer):
    schema = {"type": "object", "properties": {"pin": {"type": "string", "format": "password"}}}
    asked = ask(start_run("support", Driver.HOSTED, by=agent.caller), "ask_user", schema=schema)
    reviewer.api.post(
        f"/requests/{asked.hitl_id}/answer", {"decision": "respond", "value": {"pin": "hunter2!"}}
    )
    same = {"hitl_id": asked.hitl_id, "hitl_type": "ask_user", "schema": schema}
    for headers in ({}, KEY, KEY):
        reply = agent.api.post("/requests", same, headers=headers)
        assert reply.json()["status"] == "answered"
        assert "hunter2" not in reply.text


def test_a_command_is_parsed_before_the_key_takes_the_lock(transactional_db, agent, monkeypatch):
    locked = []
    monkeypatch.setattr(requests, "parse_ahead", lambda *_: locked.append(connection.in_atomic_block))
    call = {"hitl_type": "permission", "tool_name": "shell", "arguments": {"command": "ls"}}
    assert (agent.api.post("/requests", call, headers=KEY).status_code, locked) == (201, [False])
