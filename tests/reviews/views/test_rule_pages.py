import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reviews.actions.rules import RuleDraft, build_rule
from reviews.forms.rules import ConditionRow, as_typed
from reviews.reports.backtest import backtest
from runs.actions.control import abort
from runs.models import AuditEntry, Rule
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
        ("eq", "'prod'", "prod"),
        ("eq", '"Smith, John"', "Smith, John"),
        ("in", "'eu', “us”, 5", ["eu", "us", 5]),
        ("path_under", "/srv/keys, /srv/secrets", ["/srv/keys", "/srv/secrets"]),
        ("path_under", "/srv/keys ", "/srv/keys"),
        ("glob", "*.env,*.pem", ["*.env", "*.pem"]),
        ("glob", '"*.env"', "*.env"),
        ("glob", "o'neil@*, o'hara@*", ["o'neil@*", "o'hara@*"]),
        ("glob", '"Smith, *"', ["Smith, *"]),
        ("command_prefix", "git clean, 'git reset'", ["git clean", "git reset"]),
        ("command_prefix", "git commit -m 'a, b', ls", ["git commit -m 'a, b'", "ls"]),
        ("only_keys", "amount", ["amount"]),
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


@settings(max_examples=300)
@given(
    st.sampled_from(["eq", "in", "glob", "command_prefix", "path_under", "only_keys"]),
    st.lists(st.text("a1 ,'\"“”[]{}\\\n*/%", min_size=1, max_size=5), min_size=1, max_size=3),
)
def test_the_editor_reads_back_any_texts_that_it_shows(op, texts):
    value = texts[0] if op == "eq" else texts
    shown = as_typed(Rule(when=[{"path": "a", "op": op, "value": value}]))["value"]
    read = ConditionRow("a", op, shown).value
    assert read == value or (op != "in" and [read] == value)


def test_what_a_hidden_field_holds_does_not_stop_the_save(admin):
    hidden = {"approvals": "0", "expires_in": "soon", "approvers": "nobody", "reason": "x" * 3000}
    assert admin.pages.post("/rules/new/", TYPED | hidden | {"save": ""}).status_code == 302
    assert admin.pages.post("/rules/new/", TYPED | {"effect": "deny", "spot_check": "200", "save": ""}).url
    assert [(rule.effect, rule.approvals, rule.spot_check) for rule in Rule.objects.order_by("pk")] == [
        ("allow", 1, 0),
        ("deny", 1, 0),
    ]


def test_an_allowed_upper_bound_starts_with_a_lower_one(admin, agent):
    [row] = admin.pages.get("/rules/new/").context["form"].rows
    typed = TYPED | {"floor": row.floor, "save": ""}
    admin.pages.post("/rules/new/", typed)
    run = external_run(agent)
    assert [ask(run, arguments=refund(amount)).outcome for amount in (5, -5000)] == ["approved", "pending"]
    admin.pages.post("/rules/new/", typed | {"effect": "deny"})
    assert Rule.objects.get(effect="deny").clauses == ["amount is under 100"]


@pytest.mark.parametrize(
    ("when", "notes"),
    [
        (
            [("amount", "lt", "50")],
            [
                "amount has no lower bound, so a negative number of any size is allowed.",
                "to can be anything.",
                "It admits any other argument, with any value.",
            ],
        ),
        (
            [("amount", "gt", "0"), ("to.name", "glob", "A*"), ("$", "only_keys", "amount, to")],
            [
                "amount has no upper bound.",
                "to.name can have any text in place of * in A*.",
                "to.iban can be anything.",
                "to can hold anything else.",
            ],
        ),
        (
            [("run", "command_prefix", "python"), ("$", "only_keys", "run")],
            ["run can run any script with python."],
        ),
        ([("$", "eq", '{"amount": 5}')], []),
    ],
)
def test_the_editor_says_what_a_typed_rule_leaves_unbounded(admin, decided, when, notes):
    decided({"amount": 5, "to": {"name": "A", "iban": "X"}})
    typed = (
        TYPED | {"token": "bot"} | dict(zip(("path", "op", "value"), zip(*when, strict=True), strict=True))
    )
    page = admin.pages.post("/rules/new/", typed, headers=HTMX)
    assert page.context["unbounded"] == notes
    assert all(note in page.text for note in notes or ["It bounds every argument"])


def test_a_backtest_counts_only_the_calls_of_the_rules_token(admin, decided):
    decided(refund(10))
    assert [tried(admin, "allow", "lt", 100, token=token).decided for token in ("b*", "other")] == [1, 0]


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
        ({"op": "eq", "value": "eu, us"}, "choose “is one of”"),
        ({"op": "glob", "value": "*.{env,pem}"}, "has braces"),
        ({"op": "command_prefix", "value": "sort -k1,2"}, "no space after it"),
        ({"op": "path_under", "value": "/srv/*"}, "has a wildcard"),
        ({"floor": "200"}, "The lower bound cannot hold together"),
        ({"path": ["a"] * 51, "op": ["lt"] * 51, "value": ["1"] * 51}, "at most 50 conditions"),
        ({"tool": "refund, pay"}, "Tool: Takes one name or glob"),
        ({"token": "'bot'"}, "id_token_error"),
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
    assert [(row.path, row.op, row.value) for row in page.context["form"].rows] == [
        ("order_id", "eq", "A-1042"),
        ("amount", "gte", 0),
        ("amount", "lte", 480),
        ("$", "only_keys", ["order_id", "amount"]),
    ]
    assert (page.context["rule"].token, page.context["unbounded"]) == ("bot", [])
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


@pytest.mark.parametrize(
    ("op", "text", "cause"),
    [
        ("glob", "['*.env', '*.pem']", "is in brackets"),
        ("in", "[prod, staging]", "is in brackets"),
        ("glob", "*.env *.pem", "several patterns"),
        ("glob", "*.env\uff0c*.pem", "several values"),
        ("path_under", "/srv/keys /srv/secrets", "several folders"),
        ("command_prefix", "git clean or git reset", "several values"),
        ("command_prefix", "git push \u2014force", "long dash"),
        ("command_prefix", "git push ...", "ends in dots"),
        ("glob", "%DROP%", "regular expression or LIKE"),
        ("glob", "^prod-.*", "regular expression or LIKE"),
        ("eq", "*.env", "no wildcard here"),
        ("in", "1,000", "one number or two"),
    ],
)
def test_a_value_that_would_not_match_what_was_meant_needs_quotes(admin, op, text, cause):
    typed = TYPED | {"effect": "deny", "op": op, "save": ""}
    assert cause in admin.pages.post("/rules/new/", typed | {"value": text}).text
    assert not Rule.objects.exists()
    assert admin.pages.post("/rules/new/", typed | {"value": f'"{text}"'}).status_code == 302
    rule = Rule.objects.get()
    assert rule.when[0]["value"] in (text, [text])
    assert ConditionRow("amount", op, as_typed(rule)["value"]).value == rule.when[0]["value"]


@pytest.mark.parametrize("tool", ["refund credit", "refund()", "Bash(git push:*)"])
def test_a_tool_with_spaces_or_brackets_must_have_been_seen(admin, decided, tool):
    typed = TYPED | {"effect": "deny", "tool": tool, "save": ""}
    assert "No recent request has such a tool" in admin.pages.post("/rules/new/", typed).text
    assert not Rule.objects.exists()
    decided({"amount": 1}, tool=tool)
    assert admin.pages.post("/rules/new/", typed).status_code == 302
