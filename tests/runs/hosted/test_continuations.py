from datetime import timedelta

import pytest
from django.apps import apps
from django.core import serializers

from runs.actions import control
from runs.actions.requests import cancel
from runs.agent import ToolContext, tool
from runs.models.calls import Callback, Checkpoint
from runs.protocol.errors import TooLarge
from tests.support.agents import decide, expire_now, tool_messages
from tests.support.runs import at_once, fresh, work

CODE = "sample-authorisation-code"


@pytest.fixture
def answers():
    return []


@pytest.fixture
def waiting(one_tool, answers):
    def connect(ctx: ToolContext) -> str:
        if ctx.checkpoint is None:
            ctx.authorize(
                f"https://id.example/auth?state={ctx.callback_id}", state={"verifier": "sample-verifier"}
            )
        answers.append(ctx.checkpoint.answer)
        if ctx.checkpoint.answer.get("fail"):
            raise ValueError(f"Cannot exchange {ctx.checkpoint.answer['code']}")
        return f"Connected with {ctx.checkpoint.answer.get('code')}."

    return one_tool(connect)


def address():
    return f"/api/v1/callbacks/{Callback.objects.get().callback_id}"


def everything_stored(but=()):
    rows = [row for model in apps.get_models() if model not in but for row in model._default_manager.all()]
    return serializers.serialize("json", rows)


@pytest.mark.parametrize("way", ["query", "json", "form", "state", "form_post"])
def test_a_callback_lets_the_tool_go_on_once(waiting, answers, client, way):
    state = {"state": Callback.objects.get().callback_id}
    send = {
        "query": lambda: client.get(address(), {"code": CODE}),
        "json": lambda: client.post(address(), {"code": CODE}, "application/json"),
        "form": lambda: client.post(address(), {"code": CODE}),
        "state": lambda: client.get("/api/v1/callbacks", {"code": CODE} | state),
        "form_post": lambda: client.post("/api/v1/callbacks", {"code": CODE} | state),
    }[way]
    assert send().json() == {"status": "completed"}
    assert send().json()["error"]["code"] == "already_used"
    work()
    assert (answers, fresh(waiting).state) == ([{"code": CODE}], "completed")
    assert Checkpoint.objects.get().status == "completed"


def test_of_callbacks_at_once_one_counts(waiting, client):
    url = address()
    replies = at_once(*[lambda: type(client)().get(url, {"code": CODE}).status_code] * 5)
    assert sorted(replies) == [200, 409, 409, 409, 409]


@pytest.mark.parametrize("fail", ["", "yes"])
def test_a_callbacks_secrets_are_kept_nowhere(waiting, client, caplog, fail):
    assert Callback.objects.get().callback_id not in everything_stored(but=[Callback])
    client.get(address(), {"code": CODE, "fail": fail})
    assert CODE not in everything_stored(but=[Callback])
    work()
    assert Checkpoint.objects.get().status == ("failed" if fail else "completed")
    assert "sample-" not in everything_stored() + caplog.text


def test_only_those_who_may_answer_are_sent_to_the_service(waiting, reviewer, annotator, agent, client):
    request, secret = waiting.requests.get(), Callback.objects.get().callback_id
    assert (request.data["auth_host"], request.expires_at - request.created_at) == (
        "id.example",
        timedelta(seconds=600),
    )
    link = request.data["auth_url"]
    assert reviewer.pages.get(link).url == f"https://id.example/auth?state={secret}"
    assert annotator.pages.get(link).status_code == 403
    assert secret not in agent.api.get(f"/requests/{request.hitl_id}").text
    page = client.get(address(), {"code": CODE}, headers={"Accept": "text/html"})
    assert "You can close this tab" in page.text and CODE not in page.text and secret not in page.text
    assert reviewer.pages.get(link).status_code == 409


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("expire", "expired"),
        ("cancel", "cancelled"),
        ("deny", "cancelled"),
        ("abort", "cancelled"),
        ("error", "failed"),
    ],
)
def test_without_an_answer_the_tool_does_not_go_on(waiting, answers, client, reviewer, ending, status):
    request = waiting.requests.get()
    assert Checkpoint.objects.get().status == "pending"
    {
        "expire": lambda: expire_now(request),
        "cancel": lambda: cancel(request, by=reviewer.caller),
        "deny": lambda: decide(reviewer, request, "deny"),
        "abort": lambda: control.abort(waiting, by=reviewer.caller),
        "error": lambda: client.get(address(), {"error": "access_denied"}),
    }[ending]()
    assert client.get(address(), {"code": CODE}).status_code == 409
    work()
    assert (Checkpoint.objects.get().status, answers, len(tool_messages(waiting))) == (status, [], 1)
    assert fresh(waiting).has_ended and "sample-" not in everything_stored()


def test_a_bad_callback_is_refused_and_spends_nothing(waiting, client):
    for body, status in (("{", 400), ("[1]", 422), ('{"a": NaN}', 422), ("x" * 2**21, 413)):
        assert client.post(address(), body, "application/json").status_code == status
    assert client.get("/api/v1/callbacks/cb_unknown").status_code == 404
    assert client.get("/api/v1/callbacks", {"state": "\x00"}).status_code == 404
    assert client.get("/api/v1/callbacks").status_code == client.post("/api/v1/callbacks").status_code == 422
    assert waiting.requests.get().is_pending


def test_a_tool_asks_with_data_and_a_template_of_its_own(one_tool, reviewer):
    def pick(ctx: ToolContext) -> str:
        if ctx.checkpoint is None:
            ctx.request("seat_map", {"free": ["4A"]}, template="seats.html", state=7, expires_in=None)
        return f"{ctx.checkpoint.state} {ctx.checkpoint.decision} {ctx.checkpoint.answer} {ctx.checkpoint.by}"

    run = one_tool(pick)
    request = run.requests.get()
    assert (request.data, request.expires_at) == ({"free": ["4A"], "template": "seats.html"}, None)
    decide(reviewer, request, "respond", value="4A")
    assert tool_messages(run) == ["7 respond 4A reviewer"]


def test_state_that_cannot_be_saved_fails_the_call(one_tool):
    def pick(ctx: ToolContext) -> None:
        ctx.ask("Which?", state=object())

    run = one_tool(pick)
    assert "Unable to serialize" in tool_messages(run)[0] and not run.requests.exists()


def test_a_question_that_cannot_be_stored_fails_its_call_once(one_tool, monkeypatch):
    def refuse(*arguments):
        raise TooLarge("No room.")

    @tool(idempotent=True)
    def pick(ctx: ToolContext) -> None:
        ctx.ask("Which?")

    monkeypatch.setattr("runs.hosted.tool_thread.suspend_call", refuse)
    run = one_tool(pick)
    assert "No room." in tool_messages(run)[0] and run.tool_calls.get().starts == 1
