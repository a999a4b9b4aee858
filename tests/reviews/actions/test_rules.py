"""Stored rules, met by external and hosted agents."""

import pytest

from runs.agent import Agent, tool
from runs.models import AuditEntry, HitlRequest, Rule
from runs.protocol.errors import Forbidden, Invalid
from tests.support.agents import host, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.people import Member
from tests.support.runs import ask, external_run, fresh, work
from tests.support.teams import add_rule, refund, say


def post_refund(agent, amount, /, **fields):
    body = {"hitl_type": "permission", "tool_name": "refund", "arguments": refund(amount)} | fields
    return agent.api.post("/requests", body).json()


def test_a_posted_call_comes_back_decided_and_names_its_rule(admin, agent):
    add_rule(admin, "allow", ("amount", "lt", 50), name="Small")
    add_rule(admin, "deny", ("amount", "gt", 1000), reason="Ask finance.")
    allowed, denied = post_refund(agent, 20)["answer"], post_refund(agent, 2000)["answer"]
    assert (allowed["decision"], allowed["arguments"], allowed["by"]) == (
        "approve",
        refund(20),
        "rule “Small”",
    )
    assert (denied["decision"], denied["reason"]) == ("deny", "Ask finance.")
    assert denied["by"] == "rule “Deny refund when amount is over 1000”"
    assert post_refund(agent, 500)["status"] == "pending"

    unjudged = HitlRequest.objects.get(hitl_id=post_refund(agent, "20")["hitl_id"])
    assert (unjudged.status, unjudged.rule_note) == (
        "pending",
        "This deny rule may apply: it could not judge amount.",
    )


def test_rules_touch_neither_questions_nor_other_projects(admin, outsider, agent):
    add_rule(outsider, "allow")
    assert ask(external_run(agent)).is_pending
    add_rule(admin, "allow", tool="*")
    assert ask(external_run(agent), "confirm", tool_name="refund").is_pending


def test_a_spot_check_sends_its_share_of_matches_to_people(admin, agent, monkeypatch):
    add_rule(admin, "allow", spot_check=0.25)
    add_rule(admin, "allow")
    draws = iter([0.1, 0.25, 0.9])
    monkeypatch.setattr("runs.actions.requests.random.random", lambda: next(draws))
    requests = [ask(external_run(agent)) for _ in range(3)]
    assert [(each.outcome, each.is_spot_check) for each in requests] == [("pending", True)] + [
        ("approved", False)
    ] * 2


def test_a_session_scope_allows_only_that_call_by_that_agent_in_that_session(reviewer, agent):
    run = external_run(agent)
    call = {"tool_name": "sh[e]ll*", "arguments": {"command": "rm *.tmp"}}
    say(reviewer, ask(run, **call), scope="session")
    assert ask(run, **call).via == "rule"
    assert ask(external_run(agent, parent=run, root=run), **call).via == "rule"

    assert ask(external_run(agent), **call).is_pending
    assert ask(external_run(agent, "helper", parent=run, root=run), **call).is_pending
    assert ask(run, **call | {"tool_name": "shell2"}).is_pending
    for arguments in ({"command": "rm -r data x.tmp"}, {"command": "rm *.tmp", "cwd": "/"}):
        assert ask(run, **call | {"arguments": arguments}).is_pending


def test_only_an_admin_allows_always_and_the_rule_is_for_the_edit(admin, reviewer, agent):
    request = ask(external_run(agent))
    with pytest.raises(Forbidden, match="scope"):
        say(reviewer, request, scope="always")
    for _retry in range(2):
        say(admin, request, scope="always", arguments=refund(40))
    assert AuditEntry.objects.get(action="rule.created").actor == "owner"
    assert ask(external_run(agent), arguments=refund(40)).is_approved
    assert ask(external_run(agent)).is_pending


def test_a_rule_with_a_token_holds_only_for_runs_that_such_a_token_started(admin, agent):
    rule = {"tool": "refund", "effect": "allow", "token": "b?t"}
    assert admin.api.post("/rules", rule).json()["token"] == "b?t"
    add_rule(admin, "deny", token="*", tool="pay")
    assert [ask(external_run(each)).outcome for each in (agent, admin)] == ["approved", "pending"]
    assert [ask(external_run(each), tool_name="pay").outcome for each in (agent, admin)] == [
        "denied",
        "pending",
    ]


def test_another_token_does_not_get_what_was_allowed_always_by_sending_the_agents_name(admin, agent):
    say(admin, ask(external_run(agent)), scope="always")
    other = Member("laptop", "agent")
    assert post_refund(agent, 480.0, agent="billing")["status"] == "answered"
    assert post_refund(other, 480.0, agent="billing")["status"] == "pending"


def test_no_scope_is_taken_where_an_ask_rule_matched(admin, agent):
    add_rule(admin, "ask", ("amount", "gt", 100), name="Large")
    large, small = ask(external_run(agent)), ask(external_run(agent), arguments=refund(5))
    for request, edit in ((large, None), (large, refund(5)), (small, refund(500))):
        with pytest.raises(Invalid, match="scope: the rule “Large”"):
            say(admin, request, scope="session", arguments=edit)
    with pytest.raises(Invalid, match="scope"):
        say(admin, small, "deny", scope="always")
    with pytest.raises(Invalid, match="only a tool call"):
        say(admin, ask(external_run(agent), "confirm"), scope="session")
    assert (Rule.objects.count(), fresh(large).status, fresh(small).arguments) == (1, "pending", refund(5))


def test_a_sessions_restriction_covers_its_whole_tree(admin, agent):
    root = external_run(agent)
    add_rule(admin, "deny", session_id=root.session_id)
    assert ask(external_run(agent, "helper", parent=root, root=root)).outcome == "denied"
    assert ask(external_run(agent)).is_pending


@pytest.fixture
def paid():
    return []


@pytest.fixture
def cashier(paid):
    @tool
    def pay(amount: float) -> str:
        """Pay out."""
        paid.append(amount)
        return "Paid."

    return Agent(name="cashier", tools=[pay])


@pytest.mark.django_db(transaction=True)
def test_rules_stop_and_hold_a_hosted_tool_that_is_not_gated(
    admin, reviewer, model, monkeypatch, cashier, paid
):
    host(monkeypatch, cashier)
    add_rule(admin, "deny", ("amount", "gt", 1000), tool="pay", reason="Too much.")
    add_rule(admin, "ask", ("amount", "gt", 100), tool="pay", approvals=2)
    model.play(*(Turn(calls=[("pay", {"amount": amount})]) for amount in (5, 5000, 500)), Turn("Done."))
    run = run_agent(admin, "cashier")
    assert (run.state, paid) == ("suspended", [5])
    assert "Too much." in tool_messages(run)[1]

    request = say(reviewer, run.requests.get(status="pending"), arguments={"amount": 200}, reason="Less.")
    work()
    assert paid == [5]
    say(admin, request, revision=1)
    work()
    assert (fresh(run).state, paid) == ("completed", [5, 200])
    assert "Less." in tool_messages(run)[2]


@pytest.mark.django_db(transaction=True)
def test_a_hosted_agent_cannot_dodge_its_rule_by_delegating(admin, model, monkeypatch, cashier, paid):
    host(monkeypatch, Agent(name="boss", sub_agents=[cashier]))
    add_rule(admin, "deny", tool="pay", agent="boss")

    def script(request):
        if request["messages"][-1]["role"] == "tool":
            return Turn("Done.")
        if any(each["function"]["name"] == "pay" for each in request["tools"]):
            return Turn(calls=[("pay", {"amount": 5})])
        return Turn(calls=[("delegate", {"agent": "cashier", "task": "Pay 5."})])

    model.script = script
    assert run_agent(admin, "boss").state == "completed"
    request = HitlRequest.objects.get()
    assert (request.agent, request.outcome, paid) == ("cashier", "denied", [])
