import io

import pytest
from django.core.management import CommandError, call_command

from reviews.actions.rules import RuleDraft, create_rule
from runs.actions import control
from runs.agent import Agent, Budget, tool
from runs.models import HitlRequest, Invocation
from runs.protocol import limits
from tests.support import wire
from tests.support.agents import blocks_of, decide, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.runs import fresh, work


def delegate(agent, task="Do it."):
    return ("delegate", {"agent": agent, "task": task})


@pytest.fixture
def team(host, model, reviewer):
    """`lead` delegates to `writer`, which needs a permission, and to `reader`, which needs none."""

    def start(*calls, **options):
        publish = tool(lambda: "Published.", name="publish", requires_permission=True)
        writer = Agent(name="writer", instructions="writer", description="Writes.", tools=[publish])
        reader = Agent(name="reader", instructions="reader")
        host(Agent(name="lead", instructions="lead", sub_agents=[writer, reader], **options))
        first = {"lead": list(calls or [delegate("writer"), delegate("reader")]), "writer": [("publish", {})]}

        def script(request):
            name, task = (each["content"] for each in request["messages"][:2])
            if task == "Fail.":
                return wire.Status(400, "No.")
            has_spoken = any(each["role"] == "assistant" for each in request["messages"])
            return Turn(f"{name} is done.") if has_spoken or name not in first else Turn(calls=first[name])

        model.script = script
        return run_agent(reviewer, "lead", "Make the report.", vars={"shop": "north"})

    return start


def states():
    return [(run.agent, run.state) for run in Invocation.objects.order_by("created_at")]


def test_a_childs_request_resumes_that_child_while_its_sibling_has_finished(team, model, reviewer):
    run = team()
    assert states() == [("lead", "suspended"), ("writer", "suspended"), ("reader", "completed")]
    assert "- writer: Writes." in model.requests[0]["tools"][-1]["function"]["description"]
    request = HitlRequest.objects.get()
    assert (request.invocation.chain, request.invocation.vars) == (["lead", "writer"], {"shop": "north"})
    decide(reviewer, request, "approve")
    assert tool_messages(run) == ["writer is done.", "reader is done."]
    assert (fresh(run).output, len(model.requests[-1]["messages"])) == ("lead is done.", 5)

    assert [block["status"] for block in blocks_of(run, "sub_agent")] == ["success", "success"]
    marks = set()
    for child in run.children.all():
        assert (
            run.blocks.get(block_id=child.parent_block_id).parent_id
            == run.tool_calls.get(child=child).block_id
        )
        marks |= {(block.actor["name"], block.branch) for block in child.blocks.all()}
    assert sorted(name for name, _ in marks) == ["reader", "writer"] and len({b for _, b in marks}) == 2


def test_no_more_children_work_at_once_than_allowed(team, reviewer):
    run = team(*[delegate("writer")] * 3, max_parallel=2)
    assert run.children.count() == 2
    for started in (3, 3, 3):
        decide(reviewer, HitlRequest.objects.filter(status="pending").first(), "approve")
        assert run.children.count() == started
    assert fresh(run).state == "completed"


def test_a_failed_child_and_an_unknown_one_are_errors_for_the_model(team):
    failed, unknown = tool_messages(team(delegate("reader", "Fail."), delegate("painter")))
    assert failed.startswith("The agent 'reader' did not finish (failed)")
    assert "'writer' or 'reader'" in unknown


@pytest.mark.parametrize(("limit", "runs"), [("DELEGATION_DEPTH", 3), ("DELEGATED_RUNS", 3)])
def test_delegation_has_limits(host, model, reviewer, monkeypatch, limit, runs):
    host(Agent(name="nest", sub_agents=["nest"]))
    monkeypatch.setattr(limits, limit, 2)
    model.play(Turn(calls=[delegate("nest")]), Turn("Done."))
    run_agent(reviewer, "nest")
    assert states() == [("nest", "completed")] * runs
    assert "Do this task yourself" in tool_messages(Invocation.objects.latest("created_at"))[0]


def test_a_rule_for_the_parent_covers_its_children(team, admin):
    create_rule(RuleDraft(tool="publish", agent="lead", effect="deny"), by=admin.caller)
    run = team()
    assert run.state == "completed"
    assert tool_messages(run.children.get(agent="writer"))[0].startswith("A rule denied this call")


def test_pause_and_abort_cover_the_tree(team, reviewer):
    run = team(delegate("writer"), delegate("writer"))
    control.pause(run, by=reviewer.caller)
    decide(reviewer, HitlRequest.objects.first(), "approve")
    assert {state for _, state in states()} == {"paused"}
    control.resume(run, by=reviewer.caller)
    work()
    control.abort(run, by=reviewer.caller)
    assert sorted(state for _, state in states()) == ["aborted", "aborted", "completed"]
    assert sorted(HitlRequest.objects.values_list("status", flat=True)) == ["answered", "cancelled"]
    assert sorted(block["status"] for block in blocks_of(run, "sub_agent")) == ["aborted", "success"]


@pytest.mark.parametrize(("decision", "ending"), [("approve", "completed"), ("deny", "aborted")])
def test_the_roots_budget_covers_the_tree_and_is_asked_about_once(team, reviewer, decision, ending):
    run = team(*[delegate("reader")] * 4, budget=Budget(steps=3))
    request = HitlRequest.objects.get()
    assert request.invocation == run
    assert sorted(state for _, state in states()) == ["completed"] * 2 + ["suspended"] * 3
    decide(reviewer, request, decision)
    assert sorted(state for _, state in states()) == sorted(["completed"] * 2 + [ending] * 3)


def test_guidance_goes_to_one_agent_or_to_all(team, reviewer, monkeypatch, capsys):
    run = team()
    monkeypatch.setattr(
        "sys.stdin", io.StringIO("writer: Be brief.\npainter: Blue.\n*: Hurry.\nThank them.\n")
    )
    with pytest.raises(CommandError, match="1 of the lines"):
        call_command("steer", str(run.id))
    assert "these are: lead, writer" in capsys.readouterr().err
    decide(reviewer, HitlRequest.objects.get(), "approve")

    def heard(run):
        return [
            each.body["content"] for each in run.messages.filter(role="user", index__gt=0).order_by("index")
        ]

    assert heard(run.children.get(agent="writer")) == ["Human guidance: Be brief.", "Human guidance: Hurry."]
    assert heard(run) == ["Human guidance: Hurry.", "Human guidance: Thank them."]
