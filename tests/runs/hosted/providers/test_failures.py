import asyncio
import threading

import pytest

from runs.hosted.providers import ModelError, Stopped, asking
from tests.support.model import Turn
from tests.support.processes import free_port
from tests.support.wire import Events, Status, delta, in_order

BROKEN = {
    "an error inside the stream": (
        Events(delta(content="Par"), {"error": {"message": "overloaded"}}),
        "overloaded",
    ),
    "a dropped connection": (Events(delta(content="Par")), "ended before the reply did"),
    "something that is not JSON": (Events(delta(content="Par"), "<html>"), "broke off"),
    "a server error": (Status(503, "try later"), "503: try later"),
}


@pytest.mark.parametrize(("broken", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_reply_is_asked_for_again_a_bounded_number_of_times(model, ask, broken, cause):
    model.script = in_order(broken, Turn("Whole."))
    assert ask().message["content"] == "Whole."
    assert cause in ask.text("retry")

    model.requests.clear()
    model.play(broken)
    with pytest.raises(ModelError, match=cause):
        ask()
    assert len(model.requests) == asking.ATTEMPTS


def test_retry_after_is_honoured(model, ask, monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(seconds) or sleep(0))
    model.script = in_order(Status(429, "slow down", headers={"Retry-After": "17"}), Turn("Now."))
    assert ask().message["content"] == "Now."
    assert 17 in waits


@pytest.mark.parametrize(
    ("reply", "fix"),
    [
        (Status(429, "quota", "insufficient_quota", {"Retry-After": "0"}), "out of credit"),
        (Status(429, "later", headers={"Retry-After": "3600"}), "a wait of 3600 s"),
        (Status(401, "bad key sk-0123456789"), r"bad key \[the key\]. Set OPENAI_API_KEY"),
        (Status(404, "no model"), "Check the model's name"),
        (Status(400, "Function tools with reasoning_effort are not supported"), 'api="responses"'),
    ],
)
def test_what_cannot_pass_fails_at_once_with_the_fix(model, ask, monkeypatch, reply, fix):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-0123456789")
    model.play(reply)
    with pytest.raises(ModelError, match=fix):
        ask(api="chat")
    assert len(model.requests) == 1


def test_a_server_that_refuses_to_report_usage_is_asked_without(model, ask):
    model.script = lambda request: (
        Status(422, "stream_options: not permitted") if "stream_options" in request else Turn("Hi")
    )
    assert ask().message["content"] == "Hi"


def test_missing_settings_are_named(ask, monkeypatch):
    with pytest.raises(ModelError, match="Set SAYSO_MODEL"):
        ask(model="")
    with pytest.raises(ModelError, match="OTHER_KEY is not set"):
        ask(api_key_env="OTHER_KEY")
    with pytest.raises(ModelError, match="must start with http"):
        ask(base_url="localhost:1/v1")
    with pytest.raises(ModelError, match=r"cannot be reached.*OPENAI_BASE_URL") as raised:
        ask(base_url=f"http://user:hunter2@127.0.0.1:{free_port()}/v1")
    assert "hunter2" not in str(raised.value)
    monkeypatch.delenv("OPENAI_API_KEY")
    assert ask().message["content"] == "Done."
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(ModelError, match="OPENAI_API_KEY is not set"):
        ask()


def test_stopping_hangs_up_on_a_silent_stream(model, ask):
    hung_up = threading.Event()

    class Silence:
        def send(self, handler, request):
            Events(delta(content="Par")).send(handler, request)
            handler.rfile.read(1)
            hung_up.set()

    model.play(Silence())
    with pytest.raises(Stopped):
        ask(on_piece=lambda piece: ask.stop.set())
    assert hung_up.wait(60)
