"""Stored restrictions whose values were typed as lists, in quotes or with spaces."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from runs.models import AuditEntry, Rule
from runs.protocol.conditions import check_condition
from tests.support.runs import ask, external_run, fresh


def migrate():
    import_module("runs.migrations.0012_mend_stored_restrictions").mend_rules(
        apps, SimpleNamespace(connection=connection)
    )


def stored(admin, effect, op, value, **fields):
    when = [{"path": "x", "op": op, "value": value}]
    return Rule.objects.create(project=admin.project, effect=effect, when=when, **{"tool": "refund"} | fields)


def outcomes(agent, *texts, **fields):
    run = external_run(agent)
    return [ask(run, arguments={"x": text}, **fields).outcome for text in texts]


@pytest.fixture(autouse=True)
def all_else_is_allowed(admin):
    Rule.objects.create(project=admin.project, effect="allow", tool="*")


@pytest.mark.parametrize(
    ("op", "value", "caught", "free"),
    [
        ("path_under", "/srv/keys, /srv/secrets", ["/srv/keys/a", "/srv/secrets/a"], "/srv/docs"),
        ("path_under", "/srv/keys ", ["/srv/keys/a"], "/srv/docs"),
        ("path_under", '"/srv/keys"', ["/srv/keys/a"], "/srv/docs"),
        ("path_under", "/srv/Smith, John", ["/srv/Smith, John/a"], "/srv/docs"),
        ("glob", "*.env, *.pem", ["a.env", "a.pem"], "a.txt"),
        ("glob", "'*.env','*.pem'", ["a.env", "a.pem"], "a.txt"),
        ("glob", '["*.env", "*.pem"]', ["a.env", "a.pem"], "a.txt"),
        ("glob", "*.{env,pem}", ["a.env", "a.pem"], "a.txt"),
        ("glob", "Dear Sir, *", ["Dear Sir, no"], "Hello"),
        ("command_prefix", "git clean, git reset", ["git clean -fd", "git reset --hard"], "git status"),
        ("command_prefix", '"git push"', ["git push origin"], "git status"),
        ("command_prefix", "git commit -m 'a, b'", ["git commit -m 'a, b'"], "git status"),
    ],
)
def test_a_stored_restriction_holds_as_it_reads(admin, agent, op, value, caught, free):
    rule = stored(admin, "deny", op, value)
    migrate()
    assert outcomes(agent, *caught, free) == ["denied"] * len(caught) + ["approved"]
    check_condition(fresh(rule).when[0], "when[0]")  # So it can be saved again in the editor.
    assert AuditEntry.objects.get(action="rule.changed").detail["rule_id"] == rule.pk


@pytest.mark.parametrize(
    ("op", "value", "text"),
    [("path_under", "/home/*/.ssh", "/home/a/.ssh/id"), ("command_prefix", "git push *", "git push origin")],
)
def test_a_stored_wildcard_outside_a_glob_asks(admin, agent, op, value, text):
    stored(admin, "deny", op, value)
    migrate()
    assert outcomes(agent, text) == ["pending"]


def test_an_exact_value_stays_and_its_reading_as_a_list_asks(admin, agent):
    stored(admin, "deny", "eq", "eu, us", name="Regions")
    migrate()
    assert outcomes(agent, "eu, us", "eu", "us", "asia") == ["denied", "pending", "pending", "approved"]
    assert Rule.objects.get(effect="ask").name == "Regions (as a list)"


def test_each_tool_of_a_list_asks_with_the_rules_demands(admin, agent):
    stored(admin, "ask", "gt", 5, tool="refund, pay", approvals=2)
    migrate()
    run = external_run(agent)
    asked = [ask(run, tool_name=tool, arguments={"x": 6}) for tool in ("refund", "pay", "look")]
    assert [(each.outcome, each.approvals_needed) for each in asked] == [
        ("pending", 2),
        ("pending", 2),
        ("approved", 1),
    ]


def test_allow_rules_and_sound_restrictions_are_left_alone(admin):
    stored(admin, "allow", "glob", "*.md, *.txt", tool="read, write")
    stored(admin, "deny", "command_prefix", "rm -rf")
    stored(admin, "ask", "in", ["eu", 5, None])
    before = list(Rule.objects.order_by("pk").values())
    migrate()
    assert list(Rule.objects.order_by("pk").values()) == before
    assert not AuditEntry.objects.filter(action__startswith="rule.").exists()
