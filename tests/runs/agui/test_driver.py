"""A remote run, against a server that plays back given events."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from runs.agui.remote import requests
from tests.support.remote_agents import (
    ASKS,
    DONE,
    FINISHED,
    REFUNDS,
    STARTED,
    TOOLS,
    add_rule,
    approval,
    call,
    interrupted,
    result,
    sse,
    text,
)
from tests.support.runs import fresh


def langgraph(value, id="i1", **fields):
    return {"id": id, "reason": "langgraph:interrupt", "metadata": {"langgraph": {"raw": value}}, **fields}


def batch(*allowed):
    return {
        "action_requests": [{"name": "refund", "args": {"order": "A1", "amount": 100}}],
        "review_configs": [{"action_name": "refund", "allowed_decisions": allowed}],
    }


def test_a_run_is_streamed_into_blocks_and_messages(play, remote, server):
    run = play(
        sse(
            STARTED,
            {"type": "STEP_STARTED", "stepName": "plan"},
            {"type": "REASONING_MESSAGE_CHUNK", "messageId": "t", "delta": "Look it up."},
            {"type": "STATE_SNAPSHOT", "snapshot": {"seen": []}},
            *call(name="lookup"),
            result("found"),
            {"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/seen/-", "value": "A1"}]},
            {"type": "STATE_DELTA", "delta": [{"op": "remove", "path": "/absent"}]},
            {"type": "SUBAGENT_STARTED", "subagentRunId": "s", "name": "checker"},
            *[event | {"subagentRunId": "s"} for event in text("Checked.", "inner")],
            {"type": "SUBAGENT_FINISHED", "subagentRunId": "s"},
            {"type": "STEP_FINISHED", "stepName": "plan"},
            *text("All well."),
            FINISHED | {"usage": [{"model": "scripted", "inputTokens": 7, "outputTokens": 3}]},
        ),
        headers={"Authorization": "Bearer made-up"},
    )
    assert (run.state, run.output, run.model) == ("completed", "All well.", "scripted")
    assert run.usage == {"input_tokens": 7, "output_tokens": 3}
    assert [message["role"] for message in remote.messages] == ["user", "assistant", "tool", "assistant"]
    assert remote.messages[1]["reasoning_content"] == "Look it up."
    assert run.messages.get(index=1).block_id == run.blocks.get(kind="thinking").block_id
    assert remote.blocks("node") == [{"node_id": "plan", "status": "success"}]
    assert remote.blocks("state") == [{"seen": ["A1"]}]
    assert "did not apply" in remote.blocks("error")[0]["message"]
    assert remote.blocks("tool_use")[0]["arguments"] == {"order": "A1", "amount": 100}
    assert run.blocks.get(kind="tool_result").parent_id == run.blocks.get(kind="tool_use").block_id
    assert run.blocks.filter(parent_id=run.blocks.get(kind="sub_agent").block_id).count() == 1

    [sent] = server.posts
    assert (sent["protocolVersion"], sent["tools"], sent["context"], sent["forwardedProps"]) == (
        "1.0",
        [],
        [],
        {},
    )
    assert "resume" not in sent
    assert server.headers[0]["Authorization"] == "Bearer made-up"


def test_an_edit_is_sent_beside_the_models_own_call_and_gets_a_receipt(play, remote, server):
    play(ASKS, REFUNDS)
    [request] = remote.pending
    assert (request.tool_call_id, request.message.index) == ("c1", 1)
    assert remote.blocks("tool_use")[0]["status"] == "waiting"
    edit = {"order": "A1", "amount": 40}
    assert remote.decide("approve", arguments=edit).state == "completed"

    assert server.posts[1]["resume"][0]["payload"] == {"approved": True, "editedArgs": edit}
    assert '"amount": 100' in server.posts[1]["messages"][1]["toolCalls"][0]["function"]["arguments"]
    [block] = remote.blocks("tool_use")
    assert (block["arguments"], block["original_arguments"]["amount"], block["status"]) == (
        edit,
        100,
        "success",
    )
    request = fresh(request)
    assert request.delivered_at and request.started_at and request.result == "refunded"


def test_an_edit_of_a_remote_call_becomes_a_preference_pair(admin, play, remote):
    play(ASKS, REFUNDS, system_prompt="Be fair.", tools=TOOLS)
    remote.decide("approve", arguments={"order": "A1", "amount": 40})
    [pair] = map(json.loads, b"".join(admin.api.get("/exports/dpo")).splitlines())
    assert pair["prompt"] == [{"role": "system", "content": "Be fair."}, {"role": "user", "content": "A1"}]
    assert "refund" in str(pair["tools"])
    assert "40" in str(pair["chosen"][0]["tool_calls"]) and "100" in str(pair["rejected"][0]["tool_calls"])


def test_each_turn_records_the_registered_prompt_and_the_whole_session(admin, play, remote, server):
    first = play(DONE, sse(STARTED, *text("Again.", "again"), FINISHED))
    assert (first.tools, first.model_calls.count()) == (None, 0)
    admin.api.put("/agents/remote", {"url": server.url, "system_prompt": "Be fair.", "tools": TOOLS})
    run = remote.follow_up("A2")
    [recorded] = run.model_calls.all()
    assert [each["content"] for each in recorded.messages_given()] == ["Be fair.", "A1", "Done.", "A2"]
    assert (recorded.reply.body["content"], recorded.prompt.tools) == ("Again.", TOOLS)
    assert "Be fair." not in str(server.posts) and server.posts[-1]["tools"] == []
    assert admin.pages.get(run.get_absolute_url()).status_code == 200


FORM = {"type": "object", "properties": {"region": {"enum": ["eu", "us"]}}, "required": ["region"]}
YES, NO = (
    {"status": "resolved", "payload": {"approved": True}},
    {"status": "resolved", "payload": {"approved": False}},
)
CANCELLED, FALSE = {"status": "cancelled"}, {"status": "resolved", "payload": False}


@pytest.mark.parametrize(
    ("interrupt", "hitl_type", "decision", "sent"),
    [
        ({"reason": "confirmation"}, "confirm", "approve", YES),
        ({"reason": "confirmation"}, "confirm", "deny", NO),
        ({"reason": "confirmation"}, "confirm", "cancel", CANCELLED),
        ({"reason": "confirmation", "responseSchema": {"type": "boolean"}}, "confirm", "deny", FALSE),
        ({"reason": "tool_approval", "toolCallId": "c1"}, "permission", "expire", CANCELLED),
        ({"reason": "tool_call", "toolCallId": "never-sent"}, "confirm", "deny", NO),
        ({"reason": "input_required", "responseSchema": FORM}, "ask_user", "deny", CANCELLED),
        ({"reason": "input_required"}, "ask_user", "expire", CANCELLED),
        ({"reason": "their:own"}, "workflow_human", "approve", YES),
        (langgraph("Go on?"), "workflow_human", "deny", FALSE),
        (langgraph("Go on?"), "workflow_human", "expire", FALSE),
        (langgraph({"args": {"order": "A1"}}), "confirm", "cancel", FALSE),
        (langgraph({}, responseSchema=FORM), "ask_user", "deny", FALSE),
        (langgraph({}, reason="confirmation"), "confirm", "deny", FALSE),
    ],
)
def test_each_interrupt_gets_its_type_and_its_answer(
    interrupt, hitl_type, decision, sent, play, remote, server
):
    play(sse(STARTED, *call(), interrupted({"id": "i1"} | interrupt)), DONE)
    assert [(request.hitl_type, request.editable) for request in remote.pending] == [(hitl_type, False)]
    assert remote.decide(decision).state == "completed"
    assert server.posts[1]["resume"] == [{"interruptId": "i1", **sent}]


def test_a_form_comes_from_the_schema_and_a_deadline_from_the_interrupt(play, remote, server):
    deadline = timezone.now() + timedelta(days=2)
    form = {"id": "i1", "reason": "input_required", "responseSchema": FORM, "expiresAt": deadline.isoformat()}
    play(sse(STARTED, interrupted(form)), DONE)
    assert abs(remote.pending[0].expires_at - deadline) < timedelta(minutes=5)
    remote.decide("respond", value={"region": "mars"}, status=422)
    remote.decide("respond", value={"region": "eu"})
    assert server.posts[1]["resume"][0]["payload"] == {"region": "eu"}


def test_the_older_form_is_answered_on_both_channels(play, remote, server):
    older = {"type": "CUSTOM", "name": "on_interrupt", "value": "Name?", "rawEvent": {"id": "i1"}}
    play(sse(STARTED, older, FINISHED), DONE)
    remote.decide("respond", value="false")
    assert server.posts[1]["resume"][0]["payload"] == "false"
    assert server.posts[1]["forwardedProps"] == {"command": {"resume": '"false"'}}


def test_an_agent_inbox_list_is_answered_by_position_and_within_each_config(play, remote, server):
    def item(total, **config):
        return {"action_request": {"action": "send_invoice", "args": {"total": total}}, "config": config}

    value = [item(1, allow_accept=True), item(2, allow_edit=True), item(3, allow_ignore=True)]
    asked = {"type": "CUSTOM", "name": "on_interrupt", "value": json.dumps(value), "rawEvent": {"id": "i"}}
    play(sse(STARTED, asked, FINISHED), DONE)
    first, second, third = remote.pending
    assert (first.tool_name, first.editable, third.decisions) == ("send_invoice", False, ["deny"])
    remote.answer(first, "approve")
    remote.answer(second, "approve", arguments={"total": 5})
    remote.answer(third, "deny")
    edit = {"type": "edit", "args": {"action": "send_invoice", "args": {"total": 5}}}
    assert server.posts[1]["resume"][0]["payload"] == [{"type": "accept"}, edit, {"type": "ignore"}]


def test_a_fault_in_reading_events_is_logged_and_nothing_is_sent_again(play, server, monkeypatch, caplog):
    monkeypatch.setattr("runs.agui.remote.wire.EventReader.read", lambda reader, data: {}["no such key"])
    run = play(DONE)
    assert (run.state, len(server.posts)) == ("failed", 1)
    assert "KeyError" in run.error and "Traceback" in caplog.text


def test_an_agent_that_takes_no_refusal_is_sent_nothing(play, remote, server):
    play(sse(STARTED, *call(), interrupted(langgraph(batch("approve", "edit")))))
    run = remote.decide("deny")
    assert (run.state, len(server.posts)) == ("failed", 1)
    assert "accepts no refusal" in run.error


def test_a_withdrawn_approval_is_not_sent(play, remote, server):
    play(sse(STARTED, *call("c1"), *call("c2"), interrupted(approval("c1"), approval("c2"))), DONE)
    first, second = remote.pending
    remote.answer(first, "approve")
    remote.answer(first, "cancel")
    remote.answer(second, "approve")
    assert [entry["status"] for entry in server.posts[1]["resume"]] == ["cancelled", "resolved"]


@pytest.mark.parametrize(("effect", "approved"), [("allow", True), ("deny", False)])
def test_a_rule_answers_without_a_person(effect, approved, admin, play, server):
    add_rule(admin, effect=effect)
    assert play(ASKS, DONE).state == "completed"
    assert server.posts[1]["resume"][0]["payload"]["approved"] is approved


def test_a_quorum_holds_the_resume_back(admin, reviewer, teammate, play, remote, server):
    add_rule(admin, effect="ask", approvals=2)
    play(ASKS, REFUNDS)
    path = f"/requests/{remote.pending[0].hitl_id}/answer"
    reviewer.api.post(path, {"decision": "approve"})
    assert (remote.work().state, len(server.posts)) == ("suspended", 1)
    teammate.api.post(path, {"decision": "approve"})
    assert remote.work().state == "completed"


def test_an_agent_that_a_rule_refuses_for_ever_is_stopped(admin, play, server, monkeypatch):
    monkeypatch.setattr(requests, "MOST_UNATTENDED_ROUNDS", 3)
    add_rule(admin, effect="deny")
    assert "3 times in a row" in play(ASKS).error
    assert len(server.posts) == 4


def test_guidance_follows_once_the_agent_has_finished(play, remote, server):
    play(ASKS, REFUNDS, sse(STARTED, *text("Noted.", "done"), FINISHED))
    remote.act("steer", {"text": "Apologise."})
    run = remote.decide("approve")
    assert (run.state, run.output) == ("completed", "Noted.")
    assert server.posts[1]["messages"][-1]["role"] == "assistant"
    assert server.posts[2]["messages"][-1]["content"] == "Human guidance: Apologise."
    assert "resume" not in server.posts[2]


def test_a_paused_run_keeps_its_answer_until_it_is_resumed(play, remote, server):
    play(ASKS, REFUNDS)
    remote.act("pause")
    assert (remote.decide("approve").state, len(server.posts)) == ("paused", 1)
    assert remote.act("resume").state == "completed"


def test_a_follow_up_carries_the_thread_its_messages_and_its_state(play, remote, server):
    play(sse(STARTED, {"type": "STATE_SNAPSHOT", "snapshot": {"n": 1}}, *text("One."), FINISHED), DONE)
    remote.start("More.", session_id=str(remote.run.session_id), vars={"command": {"resume": True}})
    first, second = server.posts
    assert (second["threadId"], second["state"]) == (first["threadId"], {"n": 1})
    assert [message["content"] for message in second["messages"]] == ["A1", "One.", "More."]
    assert second["context"] == [{"description": "command", "value": '{"resume":true}'}]
    assert second["forwardedProps"] == {}
    assert [message["content"] for message in remote.messages] == ["More.", "Done."]


def test_after_an_abort_a_follow_up_closes_the_open_call_on_a_new_thread(play, remote, server):
    play(ASKS, DONE)
    remote.act("abort")
    remote.follow_up("Never mind.")
    first, second = server.posts
    assert second["threadId"] != first["threadId"] and "resume" not in second
    assert "did not run" in second["messages"][2]["content"]


def test_a_cancelled_outcome_is_no_success(play):
    assert play(sse(STARTED, FINISHED | {"outcome": {"type": "cancelled"}})).state == "aborted"
