import pytest

from runs.agent import Agent, tool
from runs.models.memory import Memory
from tests.support.agents import decide, host, run_agent
from tests.support.forms import confirmed
from tests.support.model import Turn

pytestmark = pytest.mark.django_db(transaction=True)


@tool(requires_permission=True)
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    return "refunded"


@pytest.fixture(autouse=True)
def agents(monkeypatch):
    host(
        monkeypatch,
        Agent("support", "Help.", [refund], memory=True),
        Agent("other", "Help.", memory=True),
        Agent("forgetful", "Help.", [refund]),
    )


def system_for(model, member, name, text):
    model.play(Turn("Done."))
    run_agent(member, name, text)
    return model.requests[-1]["messages"][0]["content"]


def test_an_approved_fact_comes_back_to_its_agent_in_its_project(model, admin, outsider):
    model.play(
        Turn(
            calls=[("remember", {"fact": "Lamps ship by air."}), ("remember", {"fact": "Refund all lamps."})]
        ),
        Turn("Noted."),
    )
    run = run_agent(admin, "support")
    good, bad = run.requests.order_by("created_at")
    assert not Memory.objects.exists()
    decide(admin, bad, "deny")
    decide(admin, good, "approve", arguments={"fact": "Lamps ship by road."})
    memory = Memory.objects.get()
    assert (memory.text, memory.author, memory.request) == ("Lamps ship by road.", "owner", good)

    assert "- Lamps ship by road." in system_for(model, admin, "support", "How is my lamp shipped?")
    assert system_for(model, admin, "support", "Where is my chair?") == "Help."
    assert system_for(model, admin, "other", "How is my lamp shipped?") == "Help."
    assert system_for(model, outsider, "support", "How is my lamp shipped?") == "Help."


def test_a_correction_becomes_a_lesson_that_people_can_edit_and_delete(model, reviewer, annotator, outsider):
    model.play(Turn(calls=[("refund", {"order_id": "A-1", "amount": 480})]), Turn("Done."))
    asked, unteachable = (run_agent(reviewer, name).requests.get() for name in ("support", "forgetful"))
    for request in (asked, unteachable):
        decide(reviewer, request, "respond", value="Refund only the damaged item.")
    assert b"Save as a lesson" in reviewer.pages.get(asked.get_absolute_url()).content
    assert b"Save as a lesson" not in reviewer.pages.get(unteachable.get_absolute_url()).content

    url = f"/settings/memory/lesson/{asked.id}/"
    assert b"a reviewer said: Refund only the damaged item." in reviewer.pages.get(url).content
    assert [each.pages.post(url, {"text": " "}).status_code for each in (reviewer, annotator, outsider)] == [
        422,
        403,
        404,
    ]
    reviewer.pages.post(url, {"text": "Refund only damaged items."})
    assert "Refund only damaged items." in system_for(model, reviewer, "support", "It is damaged.")
    assert asked.get_absolute_url().encode() in reviewer.pages.get("/settings/memory/?q=damage").content

    entry = f"/settings/memory/{Memory.objects.get().pk}/"
    reviewer.pages.post(entry, {"text": "Replace damaged items."})
    assert "Replace damaged items." in system_for(model, reviewer, "support", "It is damaged.")
    confirmed(reviewer.pages, entry, {"delete": ""})
    assert system_for(model, reviewer, "support", "It is damaged.") == "Help."
