"""A suggestion, saved unchanged, allows calls like those that were approved and no others."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reviews.forms.rules import as_typed
from reviews.reports import suggestions
from reviews.reports.history import PastCall
from reviews.reports.suggestions import suggest
from runs.models import HitlRequest, Project, Rule, Status, Via
from runs.protocol.rules import Call, matches
from tests.support.runs import ask, external_run
from tests.support.teams import refund, say


@pytest.fixture
def decided(reviewer, agent):
    run = external_run(agent)

    def decided(arguments, /, decision="approve", schema=None, **fields):
        return say(reviewer, ask(run, arguments=arguments, schema=schema), decision, **fields)

    return decided


def suggested_for(approved):
    """The rule for these calls, worked out without the database."""
    request = HitlRequest(status=Status.ANSWERED, decision="approve", via=Via.PERSON)
    calls = [PastCall(request, Call("tool", arguments, "agent")) for arguments in approved]
    suggestion = suggestions.suggest_for_tool(Project(), calls, [])
    return suggestion and suggestion.rule


def allows(rule, arguments):
    return matches(rule.terms, Call("tool", arguments, "agent")) is True


def test_small_refunds_are_suggested_until_a_rule_covers_them(admin, agent, decided):
    for amount in range(31, 49, 2):
        decided(refund(amount))
    decided(refund(5), via=Via.BULK)
    decided(refund(80), "deny")
    decided(refund(300))
    assert suggest(admin.project) == []

    decided(refund(12.5))
    [suggestion] = suggest(admin.project)
    assert suggestion.rule.sentence == (
        'Allow refund by billing with the token bot when order_id is "A-1042" and amount is at least 12.5'
        " and amount is at most 47 and there is no argument but order_id, amount"
    )
    assert "10 such calls were approved" in admin.pages.get("/rules/suggestions/").text
    admin.pages.post("/rules/new/", dict(as_typed(suggestion.rule).lists()) | {"save": ""})
    saved = Rule.objects.get()
    assert (saved.sentence, saved.spot_check, suggest(admin.project)) == (suggestion.rule.sentence, 0.1, [])


def test_one_refusal_of_such_a_call_ends_a_suggestion(admin, decided):
    for number in range(10):
        decided({"command": f"git log -{number}"})
    assert len(suggest(admin.project)) == 1
    decided({"command": "git log --all"}, "deny")
    assert suggest(admin.project) == []


def test_nothing_is_suggested_for_a_call_with_a_secret(admin, decided):
    for _ in range(10):
        decided({"pin": 1234}, schema={"properties": {"pin": {"writeOnly": True}}})
    assert suggest(admin.project) == []


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"command": f"rm -rf /tmp/build-{n}"},
        lambda n: {"query": f"SELECT count(*) FROM orders WHERE day = {n}"},
        lambda n: {"to": "ops@shop.example", "body": f"Report {n}"},
        lambda n: {"amount": f"1{n}.00"},
        lambda n: {"amount": 5, "to_account_id": 1000 + n},
        lambda n: {"pid": 100 + n},
        lambda n: {"order_id": f"A-{n}"},
        lambda n: {"source": f"/srv/in/{n}.csv", "target": f"/srv/{n}/out.csv"},
        lambda n: {"path": f"/etc/{n}.conf"},
    ],
)
def test_nothing_is_suggested_where_an_argument_cannot_be_bounded(make):
    assert suggested_for(map(make, range(10))) is None


@pytest.mark.parametrize(
    ("make", "alike", "wider"),
    [
        (
            lambda n: {"quantity": 1 + n % 2, "amount": 10 + n},
            {"amount": 15.5},
            [{"amount": 1_000_000}, {"amount": -5}, {"quantity": 3}, {"amount": "12"}],
        ),
        (lambda n: {"to": "ops@shop.example"}, {}, [{"to": "other@shop.example"}]),
        (lambda n: {"amount": "12.00"}, {}, [{"amount": "9999.00"}]),
        (lambda n: {}, {}, []),
        (
            lambda n: {"order_id": f"A-10{n}", "amount": 10 + n, "reason": f"Late by {n} days"},
            {"order_id": "A-777", "reason": "Broken"},
            [{"order_id": "*"}, {"order_id": "A-101,A-102"}, {"amount": 20}],
        ),
        (
            lambda n: {"command": f"git log -{n}", "options": {"cwd": "/app", "timeout": 5 + n}},
            {"command": "git log --oneline"},
            [
                {"command": "git push"},
                {"command": "git log --ext-diff"},
                {"options": {"cwd": "/", "timeout": 5}},
                {"options": {"cwd": "/app", "timeout": 5, "user": "root"}},
            ],
        ),
        (
            lambda n: {"source": f"/srv/in/day-{n}.csv", "target": f"/srv/out/{n}.csv"},
            {"source": "/srv/in/day-77.csv"},
            [
                {"target": "/etc/passwd"},
                {"target": "/srv/out/../../a.csv"},
                {"target": "/srv/out/.hidden.csv"},
                {"source": "/srv/in"},
                {"source": "/srv/in/other.csv"},
            ],
        ),
    ],
)
def test_a_suggestion_bounds_every_argument_and_admits_no_new_one(make, alike, wider):
    rule = suggested_for(map(make, range(10)))
    assert allows(rule, make(3) | alike)
    assert [change for change in [*wider, {"force": True}] if allows(rule, make(3) | change)] == []


def test_a_suggestion_says_which_arguments_it_leaves_open():
    rule = suggested_for({"order_id": f"A-{n}", "amount": 10 + n, "reason": f"Day {n}"} for n in range(10))
    assert suggestions.Suggestion(rule, 10, is_high_risk=False).unbounded == [
        "order_id can be anything of the form A-[0-9].",
        "reason can be anything.",
    ]


names = st.sampled_from(["amount", "count", "account", "to", "command", "path", "odd key"])
values = st.integers(-50, 50) | st.sampled_from(["a", "b", "rm x", "12.00", True, None, [1], {"a": 1}])


@given(
    st.dictionaries(names, values, max_size=3),
    st.lists(st.integers(-50, 50), min_size=10, max_size=14),
    st.dictionaries(names, values, min_size=1, max_size=2),
)
def test_each_argument_of_an_allowed_call_was_approved_or_lies_between_approved_amounts(
    base, amounts, change
):
    approved = [base | {"amount": amount} for amount in amounts]
    rule, call = suggested_for(approved), approved[0] | change
    if rule and allows(rule, call):
        assert min(amounts) <= call.pop("amount") <= max(amounts)
        assert call == {key: value for key, value in base.items() if key != "amount"}
