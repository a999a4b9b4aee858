"""Rules as an admin types them in the editor, met by an outside agent over HTTP."""

import pytest
from django.db import connection

from reviews.forms.rules import as_typed
from reviews.reports.suggestions import suggest
from tests.support.runs import ask, external_run
from tests.support.shell import watch_parser
from tests.support.teams import say


def type_rule(admin, effect, op, value):
    typed = {"effect": effect, "tool": "act", "path": "x", "op": op, "value": value, "save": ""}
    assert admin.pages.post("/rules/new/", typed).status_code == 302


def decision(agent, **arguments):
    body = {"hitl_type": "permission", "agent": "billing", "tool_name": "act", "arguments": arguments}
    answer = agent.api.post("/requests", body).json()["answer"]
    return answer["decision"] if answer else "ask"


def test_a_deny_is_not_slipped_past_and_an_allow_carries_nothing_else(admin, agent):
    type_rule(admin, "allow", "command_prefix", "git")
    type_rule(admin, "allow", "glob", "cat /data/*")
    type_rule(admin, "deny", "command_prefix", "git push --force, git clean")
    expected = {
        "git push origin main": "approve",
        "cat /data/a": "approve",
        "git clean -fd": "deny",
        "git push origin main --force": "deny",
        "git push -f": "deny",
        "git push --forc": "ask",
        "git -c core.pager=x log": "ask",
        "git log; rm x": "ask",
        "git log && cat /data/a": "approve",
        "cat /data/a; git clean -fd": "deny",
        "cat /data/a /etc/shadow": "ask",
    }
    assert {command: decision(agent, x=command) for command in expected} == expected


def test_a_suggestion_saved_unchanged_allows_only_the_like_of_what_was_approved(admin, reviewer, agent):
    run = external_run(agent)
    for number in range(10):
        say(
            reviewer, ask(run, tool_name="act", arguments={"quantity": 1 + number % 2, "amount": 10 + number})
        )
    [suggestion] = suggest(admin.project)
    admin.pages.post("/rules/new/", dict(as_typed(suggestion.rule).lists()) | {"save": ""})
    changes = [{}, {"amount": 1_000_000}, {"amount": -5_000}, {"to": "me"}]
    decisions = [decision(agent, **{"quantity": 1, "amount": 15} | change) for change in changes]
    assert decisions == ["approve", "ask", "ask", "ask"]


@pytest.mark.django_db(transaction=True)
def test_a_long_command_is_parsed_before_the_lock_is_taken(admin, agent, monkeypatch):
    type_rule(admin, "allow", "command_prefix", "echo")
    command, locked = "echo" + " ahead" * 1_000, []
    watch_parser(monkeypatch, lambda text: text == command and locked.append(connection.in_atomic_block))
    assert (decision(agent, x=command), locked) == ("approve", [False])
