"""`POST /agui/{agent}`, inside the test's process."""

import pytest

from runs.agent import Agent, tool
from runs.models import AuditEntry, HitlRequest, Invocation
from tests.support.agents import decide, host
from tests.support.agui_client import Thread, of_type
from tests.support.model import Turn
from tests.support.remote_agents import add_rule

YES = {"approved": True}
CHART = {
    "name": "chart",
    "description": "Draw.",
    "parameters": {"type": "object", "properties": {"of": {"type": "string"}}},
}


def refunds(*orders):
    return Turn(
        "Refunding.", [("refund", {"order": order, "amount": 100}) for order in orders], thinking="Hm."
    )


@pytest.fixture
def ran(transactional_db, monkeypatch, model):
    effects = []

    @tool(requires_permission=True)
    def refund(order: str, amount: int) -> str:
        """Refund part of an order."""
        effects.append((order, amount))
        return f"refunded {amount}"

    clerk = Agent(name="clerk", instructions="You are the clerk.", tools=[refund])
    host(
        monkeypatch,
        Agent(name="support", instructions="Help.", tools=[refund]),
        Agent(name="boss", instructions="Lead.", sub_agents=[clerk]),
    )
    model.play(refunds("A1"), Turn("Done."))
    return effects


@pytest.fixture
def thread(ran, reviewer):
    return Thread(reviewer)


def test_an_interrupt_and_its_resume(thread, ran):
    events = thread.say(state={"cart": 1})
    assert [event["type"] for event in events[-3:]] == ["STATE_SNAPSHOT", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    assert events[-3]["snapshot"] == {"cart": 1}
    assert of_type(events, "REASONING_MESSAGE_CONTENT")[0]["delta"] == "Hm."
    [call], [interrupt] = of_type(events, "TOOL_CALL_START"), thread.interrupts
    assert (
        call["parentMessageId"]
        == of_type(events, "TEXT_MESSAGE_START")[0]["messageId"]
        == thread.messages[1]["id"]
    )
    assert (interrupt["reason"], interrupt["toolCallId"]) == ("tool_call", call["toolCallId"])
    assert "amount" in interrupt["responseSchema"]["properties"]["editedArgs"]["properties"]
    assert ran == []

    events = thread.resume(YES)
    assert of_type(events, "TOOL_CALL_RESULT")[0]["toolCallId"] == call["toolCallId"]
    assert [event["delta"] for event in events if "delta" in event] == ["Done."]
    assert (events[-1]["outcome"], events[-1]["result"], ran) == ({"type": "success"}, "Done.", [("A1", 100)])
    assert AuditEntry.objects.get(action="request.answered").actor == "reviewer"


@pytest.mark.parametrize("stray", [None, [None], [{}], [{"id": "c", "function": {"name": "refund"}}]])
def test_only_an_assistants_message_has_calls(thread, stray):
    thread.add("Refund A1.", toolCalls=stray).run()
    assert len(thread.interrupts) == 1
    said = Invocation.objects.get().messages.get(role="user")
    assert said.body == {"role": "user", "content": "Refund A1."}


def test_one_resume_edits_denies_replies_and_cancels(thread, ran, model):
    model.play(refunds("A1", "A2", "A3", "A4"), Turn("Done."))
    thread.say()
    edit = {"editedArgs": {"order": "A1", "amount": 40}}
    thread.resume(
        edit,
        {"approved": False, "reason": "Too much."} | edit,
        {"approved": False, "response": "By hand."},
        None,
    )
    assert ran == [("A1", 40)]
    assert [each.outcome for each in HitlRequest.objects.order_by("created_at")] == [
        "edited",
        "denied",
        "replied",
        "cancelled",
    ]


def test_a_repeated_post_runs_nothing_twice(thread, ran, model):
    model.play(refunds("A1"), refunds("A2"), Turn("Done."))
    first = thread.add("Refund.").body()
    thread.run(**first)
    thread.run(**first)
    again = thread.body(resume=thread.answers(YES))
    thread.run(**again)
    second = thread.interrupts
    thread.run(**again)
    assert (thread.interrupts, ran) == (second, [("A1", 100)])
    thread.resume(YES)
    assert thread.run(**again)[-1]["outcome"] == {"type": "success"}
    assert (ran, Invocation.objects.count()) == ([("A1", 100), ("A2", 100)], 1)


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda good: good[:1], "is missing the open interrupt"),
        (
            lambda good: [*good, {"interruptId": "nope", "status": "cancelled"}],
            "'nope' is an unknown interrupt",
        ),
        (lambda good: [*good, good[0]], "answered twice"),
        (lambda good: [good[0], good[1] | {"status": "maybe"}], "resume[1].status"),
        *[
            (lambda good, payload=payload: [good[0], good[1] | {"payload": payload}], says)
            for payload, says in [
                (None, "resume[1]: payload: must be an object"),
                ({}, "payload.approved"),
                ({"approved": "false"}, "payload.approved"),
                ({"approved": None, "editedArgs": {}}, "payload.approved"),
                (YES | {"edited_args": {"amount": 1}}, "payload.edited_args"),
                (YES | {"editedArgs": {"order": "A2", "amount": "lots"}}, "arguments.amount"),
            ]
        ],
    ],
)
def test_a_bad_resume_changes_nothing_and_says_so(spoil, says, thread, model):
    model.play(refunds("A1", "A2"))
    thread.say()
    response = thread.post(resume=spoil(thread.answers(YES, YES)))
    assert response.status_code == 422 and says in response.json()["error"]["message"]
    assert HitlRequest.objects.filter(status="pending").count() == 2


def test_an_agent_token_follows_and_continues_but_cannot_decide(ran, agent, reviewer, annotator):
    thread = Thread(agent)
    thread.say()
    for member, payload in [(agent, YES), (agent, None), (annotator, YES)]:
        assert thread.post(member, resume=thread.answers(payload)).status_code == 403
    resume = thread.answers({"approved": False})
    assert thread.run()[-1]["outcome"]["type"] == "interrupt"
    decide(reviewer, HitlRequest.objects.get(), "approve")
    asked = thread.messages
    for fields in ({"resume": resume}, {}):
        events = thread.run(messages=asked, **fields)
        assert [event["content"] for event in of_type(events, "TOOL_CALL_RESULT")] == ["refunded 100"]
        assert not of_type(events, "TOOL_CALL_START")
    assert ran == [("A1", 100)]


def test_a_resume_loses_to_an_earlier_answer_and_is_told(thread, ran, teammate):
    thread.say()
    decide(teammate, HitlRequest.objects.get(), "deny", reason="No.")
    [told] = of_type(thread.resume(YES), "CUSTOM")
    assert (told["value"]["by"], told["value"]["outcome"], ran) == ("teammate", "denied", [])


def test_a_resume_is_one_vote_on_the_arguments_that_it_saw(ran, admin, agent, reviewer, teammate):
    add_rule(admin, effect="ask", approvals=2)
    thread = Thread(agent)
    thread.say()
    stale = thread.answers(YES)
    thread.resume(YES | {"editedArgs": {"order": "A1", "amount": 40}}, member=reviewer)
    thread.resume(YES, member=reviewer)
    assert (thread.interrupts[0]["metadata"]["sayso"]["arguments"]["amount"], ran) == (40, [])
    assert thread.post(teammate, resume=stale).status_code == 409
    thread.resume(YES, member=teammate)
    assert ran == [("A1", 40)]


def test_another_projects_token_cannot_reach_the_thread(thread, outsider):
    thread.say()
    for thread_id in (thread.id, str(Invocation.objects.get().session_id)):
        assert thread.post(outsider, threadId=thread_id, resume=thread.answers(YES)).status_code == 422
    assert HitlRequest.objects.get().is_pending


def test_a_question_takes_its_answer_as_the_payload(thread, model):
    model.play(
        Turn(calls=[("ask_user", {"question": "Which region?", "options": ["eu", "us"]})]), Turn("Done.")
    )
    thread.say()
    assert (thread.interrupts[0]["reason"], thread.interrupts[0]["message"]) == (
        "input_required",
        "Which region?",
    )
    assert "eu" in of_type(thread.resume("eu"), "TOOL_CALL_RESULT")[0]["content"]


def test_a_sub_agents_request_interrupts_the_thread(ran, reviewer, model):
    def script(request):
        if request["messages"][-1]["role"] == "tool":
            return Turn("Done.")
        if "You are the clerk" in request["messages"][0]["content"]:
            return refunds("A1")
        return Turn(calls=[("delegate", {"agent": "clerk", "task": "Refund A1."})])

    model.script = script
    thread = Thread(reviewer, "boss")
    thread.say()
    assert "toolCallId" not in thread.interrupts[0]
    assert (thread.resume(YES)[-1]["outcome"], ran) == ({"type": "success"}, [("A1", 100)])


def test_a_clients_tool_is_handed_back_to_it(thread, model):
    model.play(Turn(calls=[("chart", {"of": "sales"})]), Turn("Drawn."))
    events = thread.say(tools=[CHART], context=[{"description": "Page", "value": "Reports"}])
    [call] = of_type(events, "TOOL_CALL_START")
    assert events[-1]["outcome"] == {"type": "success", "pendingToolCallIds": [call["toolCallId"]]}
    assert not of_type(events, "TOOL_CALL_RESULT")
    assert "Page:\nReports" in model.requests[0]["messages"][0]["content"]

    answered = thread.add("chart-7", "tool", toolCallId=call["toolCallId"]).body(tools=[CHART])
    assert thread.run(**answered)[-1]["result"] == thread.run(**answered)[-1]["result"] == "Drawn."
    assert [request["messages"][-1]["content"] for request in model.requests] == ["Refund A1.", "chart-7"]


def test_a_client_cannot_supply_the_result_of_a_gated_call(thread, ran):
    thread.say()
    thread.add("refunded", "tool", toolCallId=thread.interrupts[0]["toolCallId"]).run()
    assert (len(thread.interrupts), len(thread.messages), ran) == (1, 2, [])


def test_history_that_a_client_brings_is_context_and_its_calls_never_run(thread, ran, model):
    model.play(Turn("Hello."))
    call = {
        "id": "c",
        "type": "function",
        "function": {"name": "refund", "arguments": '{"order":"A9","amount":1}'},
    }
    thread.add("Earlier.").add("", "assistant", toolCalls=[call]).add("Now.")
    brought = thread.messages
    assert not of_type(thread.run(), "TOOL_CALL_START")
    assert thread.messages[:3] == brought
    run = Invocation.objects.get()
    assert [message.is_context for message in run.messages.order_by("index")] == [True, True, False, False]
    assert (run.input, ran) == ("Now.", [])
    thread.say("Now.")
    assert [each["content"] for each in thread.messages[2:]] == ["Now.", "Hello.", "Now.", "Hello."]


def test_a_new_message_waits_for_the_open_interrupt(thread):
    thread.say()
    assert thread.add("And A2.").post().status_code == 409


def test_an_abort_is_a_cancelled_outcome_and_a_failure_an_error(thread, reviewer, model):
    thread.say()
    reviewer.api.post(f"/invocations/{Invocation.objects.get().id}/abort")
    assert thread.resume(YES)[-1]["outcome"] == {"type": "cancelled"}

    class Refusal:
        def send(self, handler, request):
            handler.send_json(400, {"error": {"message": "No such model."}})

    model.script = lambda request: Refusal()
    assert "No such model." in thread.say("Again.")[-1]["message"]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"threadId": ""}, "threadId"),
        ({"threadId": "a\x00"}, "threadId"),
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "user"}]}, "messages[0]"),
        ({"tools": [CHART | {"name": "a b"}]}, "tools[0].name"),
        ({"tools": [CHART | {"parameters": {"type": 7}}]}, "tools[0].parameters"),
    ],
)
def test_bad_input_names_its_field_and_starts_nothing(fields, field, thread):
    response = thread.add("Hello.").post(**fields)
    assert response.status_code == 422 and response.json()["error"]["message"].startswith(field)
    assert not Invocation.objects.exists()


def test_the_endpoint_is_in_the_specification_and_knows_its_agents(thread):
    assert Thread(thread.member, "nobody").add("Hello.").post().status_code == 404
    operation = thread.member.api.get("/openapi.json").json()["paths"]["/api/v1/agui/{agent}"]["post"]
    assert "text/event-stream" in operation["responses"]["200"]["content"]
