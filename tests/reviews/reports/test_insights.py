from datetime import timedelta

import pytest
from django.utils import timezone

from reviews.reports.charts import columns
from runs.models import HitlRequest
from runs.worker.sweep import expire_requests
from tests.support.runs import ask, external_run
from tests.support.teams import add_rule, refund, say


def backdate(request, opened, closed=None):
    """Both are hours ago."""
    now = timezone.now()
    resolved = None if closed is None else now - timedelta(hours=closed)
    HitlRequest.objects.filter(pk=request.pk).update(
        created_at=now - timedelta(hours=opened), resolved_at=resolved
    )


@pytest.fixture
def history(admin, reviewer, agent):
    run = external_run(agent)
    add_rule(admin, "allow", tool="look_up")
    backdate(ask(run), 30)
    backdate(say(reviewer, ask(run)), 5.5, 2.5)
    backdate(say(reviewer, ask(run), "deny"), 3.5, 1.5)
    backdate(say(reviewer, ask(run), arguments=refund(1)), 0.5, 0.4)
    backdate(say(reviewer, ask(run)), 100, 99)
    ask(external_run(agent, "<scout>"), tool_name="look_up")
    ask(run, "confirm", expires_in=0)
    expire_requests()


def test_the_figures_are_those_of_the_period(history, reviewer, django_assert_max_num_queries):
    reviewer.pages.get("/insights/")
    with django_assert_max_num_queries(12):
        response = reviewer.pages.get("/insights/", {"period": "24h"})
    shown = response.context
    assert (shown["waiting"]["count"], shown["closed"], shown["expired"]) == (1, 5, 1)
    assert (shown["median"], shown["rules_share"]) == ("2 h", 0.25)
    assert [counts[0] for _, counts in shown["backlog"].table] == [1] * 18 + [2, 2, 3, 2, 1, 1]
    assert shown["deciders"].table[-1] == ("now", [1, 1, 1])
    assert {name: count for name, [count] in shown["waits"].table if count} == {
        "up to 15 min": 1,
        "up to 4 h": 2,
    }
    assert [(row["name"], row["counts"]) for row in shown["by_tool"]["rows"]] == [
        ("refund", [1, 1, 0, 1, 0, 0]),
        ("", [0, 0, 0, 0, 1, 0]),
        ("look_up", [1, 0, 0, 0, 0, 0]),
    ]
    assert "<rect" in response.text
    assert "<scout>" not in response.text


def test_the_rules_share_is_the_same_in_the_headline_and_the_tables(admin, agent):
    run = external_run(agent)
    add_rule(admin, "allow", ("amount", "eq", 1))
    ask(run, arguments=refund(1))
    ask(run, expires_in=0)
    ask(run, "confirm", expires_in=0)
    expire_requests()
    shown = admin.pages.get("/insights/").context
    in_tables = [row["rules_share"] for table in ("by_agent", "by_tool") for row in shown[table]["rows"]]
    assert (shown["closed"], shown["rules_share"], in_tables) == (3, 1, [1, 1, None])


def test_it_narrows_by_period_agent_and_tool(history, reviewer):
    for filters, closed in [({}, 6), ({"period": "90d", "tool": "refund"}, 4), ({"agent": "<scout>"}, 1)]:
        assert reviewer.pages.get("/insights/", filters).context["closed"] == closed
    assert reviewer.pages.get("/insights/", {"period": "ever"}).status_code == 422


def test_it_shows_nothing_of_other_projects_or_to_annotators(history, outsider, annotator):
    assert "No requests in the last 7 days" in outsider.pages.get("/insights/").text
    assert annotator.pages.get("/insights/").status_code == 403


@pytest.mark.parametrize("highest", [0, 1, 3, 9, 10, 39, 41, 99, 101, 12_345])
def test_the_axis_is_round_and_holds_the_highest_column(highest):
    _, middle, top = (value for _, value in columns(["a"], {"n": [highest]}, {}).ticks)
    assert highest <= top == 2 * middle <= max(2, 1.5 * highest)
