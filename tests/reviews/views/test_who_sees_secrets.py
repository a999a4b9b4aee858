from pydantic import BaseModel, SecretStr

from runs.agent import Agent, ToolContext, tool
from tests.support import agents
from tests.support.model import Turn


class Pin(BaseModel):
    pin: SecretStr


@tool(requires_permission=True)
def log_in(user: str, password: SecretStr, context: ToolContext) -> None:
    if not context.checkpoint:
        context.ask("And the PIN?", form=Pin)


def test_only_those_who_may_approve_a_secret_read_it(
    transactional_db, monkeypatch, model, reviewer, annotator, agent
):
    agents.host(monkeypatch, Agent(name="solo", tools=[log_in]))
    model.play(Turn(calls=[("log_in", {"user": "sample", "password": "hush-model"})]), Turn("Done."))
    run = agents.run_agent(agent, "solo")
    call = run.requests.get()
    agents.decide(reviewer, call, "approve", arguments={"user": "sample", "password": "hush-edit"})
    form = run.requests.get(hitl_type="ask_user")
    agents.decide(reviewer, form, "respond", value={"pin": "hush-form"})

    for path in (f"/inbox/{call.id}/panel/", f"/inbox/{form.id}/panel/", f"/inbox/{form.id}/receipt/"):
        assert "hush" in reviewer.pages.get(path).text
        page = annotator.pages.get(path).text
        assert "hush" not in page and "********" in page
    for path in (f"/invocations/{run.id}/messages", "/requests"):
        assert "hush" in reviewer.api.get(path).text
        for member in (annotator, agent):
            reply = member.api.get(path).text
            assert "hush" not in reply and "********" in reply
