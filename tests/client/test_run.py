import asyncio
import json
import threading

import httpx
import openai
import pytest

from runs.models import HitlRequest, Invocation
from sayso_client import Denied, reporter
from sayso_client.responses import to_chat
from tests.support.inbox_by_api import data_of
from tests.support.model import Turn
from tests.support.processes import until


def test_blocks_stream_and_nest(sayso, desk):
    with sayso.run("billing", input="Hello", metadata={"ticket": 7}) as run:
        with run.block("sub_agent", {"agent": "helper"}) as helper:
            with run.thinking() as thinking:
                thinking.write("Let me ")
                thinking.write("see.")
            with run.tool("search", {"q": "A-1"}) as call:
                call.result({"found": {1}, "score": float("nan")})
        with pytest.raises(OSError, match="Timed out"), run.tool("fetch"):
            raise OSError("Timed out")
        plan = run.block("plan", {"items": [{"title": "Refund"}]})
        plan.patch({"items[0].status": "completed"})
        run.output = "Done."
        run.add_usage(3, 4)
    stored = desk.run(run.id)
    assert [(block["kind"], block["parent_id"]) for block in stored["blocks"][:4]] == [
        ("sub_agent", None),
        ("thinking", helper.id),
        ("tool_use", helper.id),
        ("tool_result", call.id),
    ]
    assert data_of(stored, "thinking") == [{"content": "Let me see.", "status": "completed"}]
    assert [each["status"] for each in data_of(stored, "tool_use")] == ["success", "failed"]
    assert json.loads(data_of(stored, "tool_result")[0]["content"]) == {"found": [1], "score": "NaN"}
    assert data_of(stored, "plan") == [{"items": [{"title": "Refund", "status": "completed"}]}]
    assert (stored["state"], stored["output"], stored["metadata"]) == ("completed", "Done.", {"ticket": 7})
    assert stored["usage"] == {"input_tokens": 3, "output_tokens": 4}


@pytest.mark.parametrize(("error", "state"), [(KeyError("x"), "failed"), (KeyboardInterrupt(), "aborted")])
def test_an_exception_ends_the_run_and_goes_on_its_way(sayso, desk, error, state):
    with pytest.raises(type(error)), sayso.run("billing"):
        raise error
    assert desk.run()["state"] == state
    assert desk.run()["error"].startswith(type(error).__name__)


def test_a_bad_report_costs_only_itself(sayso, desk, caplog):
    circular = {}
    circular["self"] = circular
    with sayso.run("billing") as run:
        text = run.text("a")
        text.patch({"content.x": 1})
        run.emit({"op": "apply"})
        run.block("note", circular)
        run.messages([{"content": "no role"}])
        text.write("b\0\ud800")
    assert data_of(desk.run(), "text") == [{"content": "ab\0\ud800"}]
    assert "content.x" in caplog.text


def test_lost_replies_repeat_nothing(sayso, desk, monkeypatch):
    seen, send = set(), httpx.Client.send

    def lose_each_first_reply(client, request, **options):
        response, key = send(client, request, **options), request.headers.get("Idempotency-Key")
        if key and key not in seen:
            seen.add(key)
            raise httpx.ReadError("The connection broke.")
        return response

    monkeypatch.setattr(httpx.Client, "send", lose_each_first_reply)
    with sayso.run("billing") as run:
        run.text().write("once")
        run.messages([{"role": "user", "content": "once"}])
        run.flush()
        desk.control({"invocation_id": run.id}, "steer", text="Use euros.")
        assert [run.guidance(), run.guidance()] == [[], ["Use euros."]]
    stored = desk.run()
    assert (Invocation.objects.count(), len(stored["messages"])) == (1, 1)
    assert (data_of(stored, "text"), stored["state"]) == ([{"content": "once"}], "completed")


def test_the_buffer_is_bounded_and_says_what_it_dropped(sayso, desk, monkeypatch):
    is_away, send = threading.Event(), httpx.Client.send

    def unless_away(client, request, **options):
        if is_away.is_set():
            raise httpx.ConnectError("Refused.")
        return send(client, request, **options)

    monkeypatch.setattr(httpx.Client, "send", unless_away)
    monkeypatch.setattr(reporter, "BUFFER_BYTES", 2000)
    monkeypatch.setattr(reporter, "STALL_SECONDS", 3600)  # So that only the outage ends a wait.
    with sayso.run("billing") as run:
        for block in (run.text(), run.text()):
            for _ in range(100):
                block.write("x")
            if not is_away.is_set():
                run.flush()
                is_away.set()
        is_away.clear()
    healthy, cut = (len(each["content"]) for each in data_of(desk.run(), "text"))
    assert healthy == 100
    assert data_of(desk.run(), "error")[0]["message"].startswith(f"{100 - cut} reports were dropped")


def test_heartbeats_show_life_and_bring_news_of_an_abort(sayso, desk, monkeypatch):
    monkeypatch.setattr(reporter, "HEARTBEAT_SECONDS", 0.05)
    with sayso.run("billing") as run:
        began = Invocation.objects.get().active_at
        until(lambda: Invocation.objects.get().active_at > began)
        desk.control({"invocation_id": run.id}, "abort")
        until(lambda: run.aborted)


def test_questions_and_guidance(sayso, desk, background):
    form = {"type": "object", "properties": {"days": {"type": "integer"}}}

    def agent():
        with sayso.run("billing") as run:
            answers = [run.ask("Which region?", options=["eu", "us"]), run.ask("How long?", schema=form)]
            with pytest.raises(Denied):
                run.ask("Your password?")
            return [*answers, run.confirm("Close the ticket?"), run.guidance()]

    outcome = background(agent)
    assert desk.answer("respond", value="eu")["data"] == {"message": "Which region?", "options": ["eu", "us"]}
    desk.answer("respond", value={"days": 3})
    request = desk.answer("deny")
    desk.control(request, "pause")
    desk.control(request, "steer", text="First")
    desk.answer("deny")
    until(lambda: data_of(desk.run(), "guidance")[0]["status"] == "delivered")
    desk.control(request, "steer", text="Second")
    assert not outcome.done()
    desk.control(request, "resume")
    assert outcome.result(60) == ["eu", {"days": 3}, False, ["First", "Second"]]


@pytest.mark.parametrize("stream", [False, True])
def test_openai_calls_are_recorded_and_each_gated_call_is_linked(sayso, desk, background, model, stream):
    calls = [("refund", {"order_id": "A-1"}), ("refund", {"order_id": "A-2"})]
    model.play(Turn("Earlier."), Turn("Refunding.", calls, thinking="Two orders."), Turn("Both are done."))
    client = sayso.record(sayso.record(openai.OpenAI()))
    refund = sayso.gate(name="refund")(lambda order_id: f"Refunded {order_id}.")
    history = [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": "Earlier."},
        {"role": "user", "content": "Refund both."},
    ]

    def complete(messages):
        if not stream:
            return client.chat.completions.create(model="scripted", messages=messages).choices[0].message
        with client.chat.completions.stream(model="scripted", messages=iter(messages)) as events:
            return events.get_final_completion().choices[0].message

    def agent():
        with sayso.run("billing"):
            history.append(reply := complete(history))
            for call in reversed(reply.tool_calls):
                result = refund(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})
            complete([{"role": "user", "content": "An aside, such as a summary."}])
            complete(history)
            return reply

    outcome = background(agent)
    asked = [desk.answer("approve"), desk.answer("approve")]
    assert [each["tool_call_id"] for each in asked] == [call.id for call in outcome.result(60).tool_calls][
        ::-1
    ]
    stored = desk.run()
    assert [message["content"] for message in stored["messages"]] == [
        *("Hello", "Earlier.", "Refund both.", "Refunding."),
        *("Refunded A-2.", "Refunded A-1.", "Both are done."),
    ]
    context = Invocation.objects.get().messages.order_by("index").values_list("is_context", flat=True)
    assert list(context) == [True, True] + [False] * 5
    assert set(HitlRequest.objects.values_list("message__index", flat=True)) == {3}
    assert [each["status"] for each in data_of(stored, "tool_use")] == ["success", "success"]
    assert (stored["model"], stored["output"]) == ("scripted", "Both are done.")
    assert stored["usage"]["output_tokens"] > 0
    assert len(data_of(stored, "thinking")) == stream


def test_an_async_client_s_stream_and_the_responses_api_are_recorded(sayso, desk, background, model):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]}
    call = {"type": "function_call", "call_id": "c1", "name": "search", "arguments": "{}"}

    class Reply:
        def send(self, handler, request):
            handler.send_json(
                200, {"id": "r1", "output": [said] if "previous_response_id" in request else [said, call]}
            )

    async def agent():
        client = sayso.record(openai.AsyncOpenAI())
        with sayso.run("chat") as chat:
            hello = [{"role": "user", "content": "Hello"}]
            async for _ in await client.chat.completions.create(
                model="scripted", messages=hello, stream=True
            ):
                pass
        model.script = lambda request: Reply()
        with sayso.run("responses") as responses:
            await client.responses.create(model="scripted", instructions="Be brief.", input="Find it")
            output = {"type": "function_call_output", "call_id": "c1", "output": "Found."}
            await client.responses.create(model="scripted", input=[output], previous_response_id="r1")
        return chat.id, responses.id

    chat, responses = map(desk.run, background(asyncio.run, agent()).result(60))
    assert data_of(chat, "text") == [{"content": "Done.", "status": "completed"}]
    assert [each["role"] for each in responses["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert responses["messages"][2] == to_chat([said, call])[0]
    assert data_of(responses, "tool_result")[0]["content"] == "Found."


def test_record_sees_calls_made_as_frameworks_make_them(sayso, desk, model):
    client = openai.OpenAI()
    assert client.chat.completions.with_raw_response  # Cached from here on.
    sayso.record(client)
    model.play(Turn("One."), Turn("Two."), Turn("Three."), Turn("Four."))
    messages = []

    def ask(create, **options):
        messages.append({"role": "user", "content": "Count."})
        return create(model="scripted", messages=list(messages), **options)

    def said(text):
        messages.append({"role": "assistant", "content": text})

    with sayso.run("billing"):
        raw = ask(client.chat.completions.with_raw_response.create)
        said(raw.parse().choices[0].message.content)
        said(ask(client.with_options(timeout=60).chat.completions.create).choices[0].message.content)
        chunks = ask(client.with_raw_response.chat.completions.create, stream=True).parse()
        said("".join(each.choices[0].delta.content or "" for each in chunks if each.choices))
        with ask(client.chat.completions.with_streaming_response.create) as response:
            said(response.parse().choices[0].message.content)
    assert desk.run()["messages"] == messages
    assert [each["content"] for each in data_of(desk.run(), "text")] == ["One.", "Two.", "Three.", "Four."]
