import pytest

from runs.hosted.providers import ModelError, ask_once, check_model_choice, chosen_model
from runs.protocol.errors import Invalid
from tests.support.model import ScriptedModel, Turn

HELLO = [{"role": "user", "content": "Hello"}]


class HeaderRecorder(Turn):
    def send(self, handler, request):
        self.headers = handler.headers
        super().send(handler, request)


@pytest.mark.parametrize("typed_key", ["", "typed-key"])
@pytest.mark.parametrize("header", ["authorization", "Authorization"])
def test_the_sites_credentials_go_only_to_its_own_model_server(model, monkeypatch, typed_key, header):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "site-secret")
    model.play(at_own := HeaderRecorder("Hi"))
    for base_url in ("", model.url + "/"):
        ask_once(chosen_model("scripted", base_url), HELLO)
        assert at_own.headers["Authorization"] == "Bearer site-secret"

    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway: site-secret\n{header}: Bearer site-secret")
    other = ScriptedModel()
    other.play(at_other := HeaderRecorder("Hi"))
    try:
        assert ask_once(chosen_model("scripted", other.url, typed_key), HELLO).message["content"] == "Hi"
    finally:
        other.close()
    assert "site-secret" not in str(at_other.headers)
    assert at_other.headers["Authorization"] == f"Bearer {typed_key or 'none'}"


def test_a_slow_reply_times_out(model):
    model.play(Turn("Slow", pause=0.5))
    with pytest.raises(ModelError, match=r"no whole reply within 0\.05 s"):
        ask_once(chosen_model("scripted"), HELLO, timeout=0.05)


@pytest.mark.parametrize(
    ("choice", "field"),
    [
        ([""], "model"),
        (["m", "localhost:1/v1"], "base_url"),
        (["m", "http://me:pass@localhost/v1"], "base_url"),
        (["m", "http://localhost/v1?key=1"], "base_url"),
        (["m", "http://localhost/v1/chat/completions/"], "base_url"),
        (["m", "", "two words"], "api_key"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(choice, field):
    with pytest.raises(Invalid) as refused:
        check_model_choice(*choice)
    assert refused.value.field == field
