import pytest

from reviews.actions.rules import RuleDraft, build_rule
from reviews.forms.rules import as_typed
from reviews.reports.backtest import backtest
from reviews.reports.suggestions import suggest
from runs.actions.control import abort
from runs.models import AuditEntry, Rule, Via
from tests.support.forms import confirmed
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import add_group, add_rule, refund, say

TYPED = {"effect": "allow", "tool": "refund", "path": "amount", "op": "lt", "value": "100"}
HTMX = {"HX-Request": "true"}


@pytest.fixture
def decided(reviewer, agent):
    run = external_run(agent)

    def decided(arguments, /, decision="approve", tool="refund", schema=None, **fields):
        return say(reviewer, ask(run, tool_name=tool, arguments=arguments, schema=schema), decision, **fields)

    return decided


def tried(admin, effect, op, value, tool="ref*", **fields):
    when = [{"path": "amount", "op": op, "value": value}]
    return backtest(build_rule(RuleDraft(tool=tool, effect=effect, when=when, **fields), admin.caller))


def amounts(sample):
    return [request.original_arguments["amount"] for request in sample.shown]


def test_a_backtest_puts_first_what_people_decided_otherwise(admin, decided):
    decided(refund(10))
    decided(refund("20"))
    decided(refund(70), "deny")
    decided(refund(90), arguments=refund(900))
    decided(refund(500))
    decided(refund(1), tool="other")

    allow = tried(admin, "allow", "lt", 100)
    assert (allow.examined, allow.tally) == (5, [("denied", 1), ("edited", 1), ("approved", 1)])
    assert [amounts(each) for each in (allow.conflicts, allow.others, allow.unjudged)] == [
        [90, 70],
        [10],
        ["20"],
    ]
    deny = tried(admin, "deny", "gt", 80)
    assert (amounts(deny.conflicts), amounts(deny.missed)) == ([500], [70])
    assert tried(admin, "deny", "gt", 80, agent="nobody").examined == 0

    add_rule(admin, "ask", ("amount", "gt", 50))
    allow = tried(admin, "allow", "lt", 100)
    assert (allow.overruled, len(allow.conflicts)) == (3, 0)


def test_a_backtest_follows_delegation_and_blames_nobody_for_an_aborted_run(admin, reviewer, agent):
    root = external_run(agent, "boss")
    say(reviewer, ask(external_run(agent, "helper", parent=root, root=root)))
    assert tried(admin, "deny", "gt", 1, agent="boss").decided == 1
    abort(root, by=admin.caller)
    assert not tried(admin, "allow", "gt", 1).conflicts


def test_small_refunds_are_suggested_until_a_rule_covers_them(admin, decided):
    for amount in range(31, 49, 2):
        decided(refund(amount))
    decided(refund(5), via=Via.BULK)
    decided(refund(80), "deny")
    decided(refund(300))
    assert suggest(admin.project) == []

    decided(refund(12.5))
    [suggestion] = suggest(admin.project)
    assert suggestion.support == 10
    assert (
        suggestion.rule.sentence == "Allow refund by billing when amount is at least 0 and amount is under 50"
    )
    assert "The last 10 such calls" in admin.pages.get("/rules/suggestions/").text
    admin.pages.post("/rules/new/", dict(as_typed(suggestion.rule).lists()) | {"save": ""})
    assert (Rule.objects.get().spot_check, suggest(admin.project)) == (0.1, [])


def test_commands_and_paths_are_suggested_narrowly_and_one_refusal_ends_it(admin, decided):
    for number in range(10):
        decided({"command": f"git log -{number}", "timeout": 5}, tool="shell")
        decided({"path": f"/srv/docs/{number}.md"}, tool="write")
    clauses = {each.rule.tool: each.rule.clauses for each in suggest(admin.project)}
    assert clauses == {
        "shell": ['command starts with the words "git log"'],
        "write": ['path is in the folder "/srv/docs"'],
    }
    decided({"command": "git log --output=/etc/x"}, "deny", tool="shell")
    assert [each.rule.tool for each in suggest(admin.project)] == ["write"]


def test_a_secret_is_never_suggested_as_a_condition(admin, decided):
    for _ in range(10):
        decided({"pin": 1234}, schema={"properties": {"pin": {"writeOnly": True}}})
    assert [each.rule.when for each in suggest(admin.project)] == [[]]


def test_trying_a_rule_saves_nothing(admin, decided):
    decided(refund(70), "deny", reason="<b>Late</b>")
    page = admin.pages.post("/rules/new/", TYPED, headers=HTMX).text
    assert "It disagrees with people on 1 call" in page
    assert "&lt;b&gt;Late" in page
    assert "could never" in admin.pages.post("/rules/new/", TYPED | {"effect": "ask", "approvals": 3}).text
    assert not Rule.objects.exists()


@pytest.mark.parametrize(
    ("op", "text", "value"),
    [
        ("eq", "50", 50),
        ("eq", '"50"', "50"),
        ("eq", "false", False),
        ("eq", '""', ""),
        ("eq", '"a\\nb "', "a\nb "),
        ("eq", " A-1 ", "A-1"),
        ("in", "eu, us", ["eu", "us"]),
        ("in", '1, "a, b"', [1, "a, b"]),
        ("glob", "5", "5"),
    ],
)
def test_a_typed_value_keeps_its_type_when_the_rule_is_saved_again(admin, op, text, value):
    admin.pages.post("/rules/new/", TYPED | {"op": op, "value": text, "save": ""})
    rule = Rule.objects.get()
    assert (
        admin.pages.post(rule.get_absolute_url(), dict(as_typed(rule).lists()) | {"save": ""}).status_code
        == 302
    )
    assert repr(fresh(rule).when[0]["value"]) == repr(value)


def test_a_change_is_audited_and_drops_the_fields_of_other_effects(admin):
    add_group("leads", admin)
    rule = add_rule(admin, "ask", approvals=2, approvers="leads", bar_starter=True, expires_in=90)
    typed = as_typed(rule).dict() | {"save": ""}
    admin.pages.post(rule.get_absolute_url(), typed)
    assert fresh(rule).terms == rule.terms
    admin.pages.post(rule.get_absolute_url(), typed | {"effect": "deny"})
    detail = AuditEntry.objects.latest("pk").detail
    assert (detail["before"]["approvers"], detail["after"]["effect"], fresh(rule).approvals) == (
        "leads",
        "deny",
        1,
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"value": "fifty"}, "Condition 1: The value must be a number"),
        ({"value": "NaN"}, "are not JSON"),
        ({"path": "a..b"}, "is malformed"),
        ({"op": "like"}, "unknown comparison"),
        ({"tool": ""}, "id_tool_error"),
        ({"tool": "a\x00"}, "id_tool_error"),
        ({"spot_check": "200"}, "id_spot_check_error"),
        ({"effect": "ask", "approvers": "nobody"}, "id_approvers_error"),
    ],
)
def test_the_editor_refuses_at_the_field(admin, change, words):
    response = admin.pages.post("/rules/new/", TYPED | change | {"save": ""})
    assert (response.status_code, Rule.objects.count()) == (422, 0)
    assert words in response.text
    assert admin.pages.get("/rules/new/", TYPED | change).status_code == 200


def test_the_editor_starts_from_a_request(admin, outsider, agent):
    request = ask(external_run(agent))
    page = admin.pages.get("/rules/new/", {"request": request.pk})
    assert [(row.path, row.value) for row in page.context["form"].rows] == [
        ("order_id", "A-1042"),
        ("amount", 480),
    ]
    assert outsider.pages.get("/rules/new/", {"request": request.pk}).status_code == 404
    assert admin.pages.get("/rules/new/", {"request": "x"}).status_code == 404


def test_reviewers_read_rules_and_their_spot_checks_but_change_none(admin, reviewer, outsider, decided):
    assert "No rules yet" in reviewer.pages.get("/rules/").text
    url = add_rule(admin, "allow", spot_check=1).get_absolute_url()
    decided(refund(1))
    decided(refund(2), "deny")
    for path in ("/rules/", url):
        assert "1 of 2 spot checks failed" in reviewer.pages.get(path).text
    for path in ("/rules/new/", url, f"{url}delete/"):
        assert reviewer.pages.post(path, TYPED | {"save": ""}).status_code == 403
    assert outsider.pages.get(url).status_code == 404
    confirmed(admin.pages, f"{url}delete/")
    assert not Rule.objects.exists()
