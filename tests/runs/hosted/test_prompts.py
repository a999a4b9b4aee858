import re

import pytest

from runs.agent import Agent, Context, tool
from runs.hosted.prompts import fill
from tests.support.agents import decide, run_agent, tool_messages
from tests.support.model import Turn


def test_instructions_take_the_clock_and_the_vars(host, model, reviewer):
    host(Agent(name="clerk", instructions="{current_date}|{current_time}|{current_datetime}|{shop}|{ids}"))
    run_agent(reviewer, "clerk", vars={"shop": "{ids}", "ids": [1, 2]})
    day, time = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d UTC"
    system = model.requests[0]["messages"][0]["content"]
    assert re.fullmatch(rf"{day}\|{time}\|{day} {time}\|\{{ids\}}\|\[1,2\]", system)


@pytest.mark.parametrize(
    "text", ['{"a": {"b": 1}}', "{unknown} {} {0} {shop.name} {shop!r}", "{{shop}}", "{ }}{"]
)
def test_other_braces_stay(text):
    assert fill(text, {"shop": "North"}) == text


def test_an_agent_has_default_instructions_and_its_own_model(host, model, reviewer):
    host(Agent(name="plain", model="other", sampling={"temperature": 0.2}))
    run_agent(reviewer, "plain")
    (request,) = model.requests
    assert request["messages"][0]["content"].startswith("You are a careful assistant.")
    assert (request["model"], request["temperature"]) == ("other", 0.2)


def test_providers_are_asked_at_every_step_and_their_tools_survive_a_wait(host, model, reviewer):
    @tool(requires_permission=True)
    def unlock() -> str:
        return "Unlocked."

    async def stage(step):
        return Context(
            f"Step {step.number} after {len(step.messages)}.", [unlock] if step.number == 1 else []
        )

    host(
        Agent(
            name="keeper", instructions="Base.", context=[stage, lambda step: None, lambda step: step.input]
        )
    )
    model.play(Turn(calls=[("unlock", {})]), Turn(calls=[("unlock", {})]), Turn("Done."))
    run = run_agent(reviewer, "keeper", "Open up.")
    decide(reviewer, run.requests.get(), "approve")
    assert [request["messages"][0]["content"] for request in model.requests[:2]] == [
        "Base.\n\nStep 1 after 1.\n\nOpen up.",
        "Base.\n\nStep 2 after 3.\n\nOpen up.",
    ]
    first, second = tool_messages(run)
    assert first == "Unlocked." and "no tool named 'unlock'" in second


@pytest.mark.parametrize(
    ("give", "words"), [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: 7, "must return text")]
)
def test_a_broken_provider_fails_the_run_by_name(host, reviewer, give, words):
    def weather(step):
        return give()

    host(Agent(name="keeper", context=[weather]))
    run = run_agent(reviewer, "keeper")
    assert run.state == "failed" and "'weather'" in run.error and words in run.error
