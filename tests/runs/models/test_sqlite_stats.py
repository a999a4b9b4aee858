"""Work on one run must not cost more as others pile up. SQLite's plans show that without a large table."""

import re

from django.conf import settings
from django.db import connection
from django.test.utils import CaptureQueriesContext

from agentsite.server import startup
from runs.agui.serving.admission import lock_thread_session
from runs.models.sqlite_stats import LARGE_TABLES, PARTS
from runs.worker.sweep import sweep
from tests.support.runs import ask, external_run

__test__ = not settings.SAYSO_SCALED  # PostgreSQL keeps its own statistics.

COUNTED_AS_KEYS = {
    "created_at",
    "decision",
    "edited",
    "escalate_at",
    "expires_at",
    "forked_from_id",
    "hitl_id",
    "hitl_type",
    "id",
    "invocation_id",
    "message_id",
    "message_index",
    "position",
    "remind_at",
    "request_id",
    "resolved_at",
    "root_id",
    "rule_id",
    "session_id",
    "started_by_id",
    "task_key",
    "via",
}
NAMES_A_KEY = re.compile(r'"(invocation_id|session_id|forked_from_id|key)" (=|IN) \(?\'')


def plans_of(action):
    with CaptureQueriesContext(connection) as queries:
        action()
    selects = [each["sql"] for each in queries if each["sql"].startswith("SELECT")]
    with connection.cursor() as cursor:
        return {sql: [row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {sql}")] for sql in selects}


def walks(plan):
    """The steps that go through a large table by no key."""
    steps = [step for step in plan if step.split()[1] in LARGE_TABLES]
    return [step for step in steps if set(re.findall(r"(\w+)=\?", step)) <= PARTS.keys()]


def test_a_query_that_names_a_run_or_a_session_starts_from_it(admin, agent):
    run = external_run(agent)
    request = ask(run)

    def use():
        for path in (
            "/runs/{}/",
            "/annotate/runs/{}/",
            "/audit/?run={}",
            "/api/v1/requests?invocation_id={}",
        ):
            client = admin.api.client if path.startswith("/api") else admin.pages
            assert client.get(path.format(run.id)).status_code == 200, path
        assert admin.api.get("/invocations", {"session_id": run.session_id}).json()["items"]
        assert admin.api.post(f"/requests/{request.hitl_id}/answer", {"decision": "deny"}).status_code == 200
        lock_thread_session("a thread", agent.caller)

    keyed = {sql: walks(plan) for sql, plan in plans_of(use).items() if NAMES_A_KEY.search(sql)}
    assert len(keyed) > 10 and {sql: steps for sql, steps in keyed.items() if steps} == {}


def test_every_index_of_a_large_table_is_listed(db):
    with connection.cursor() as cursor:
        listed = {index for (index,) in cursor.execute("SELECT idx FROM sqlite_stat1")}
        columns = cursor.execute(
            "SELECT t.name, i.name, c.name FROM sqlite_master t, pragma_index_list(t.name) i, "
            "pragma_index_info(i.name) c WHERE t.type = 'table' AND NOT i.partial"
        ).fetchall()
    large = [row for row in columns if row[0] in LARGE_TABLES]
    assert {table for table, _, _ in large} == set(LARGE_TABLES)
    assert {index for _, index, _ in large} == listed
    # A column that is not in PARTS counts as a key. If many rows share its values, add it there.
    assert {column for _, _, column in large} - PARTS.keys() == COUNTED_AS_KEYS


def test_the_sweep_reads_no_history(db):
    steps = [step for plan in plans_of(sweep).values() for step in plan]
    assert "(state=?" in " ".join(steps)
    assert [step for step in steps if step.endswith("(status=?)") or step.startswith("SCAN runs_")] == []


def test_lists_read_no_more_than_they_show(admin, agent):
    for _ in range(2):
        ask(external_run(agent))
    cursor = admin.api.get("/invocations", {"limit": 1}).json()["next"]

    def plan(action, words):
        return " ".join(next(plan for sql, plan in plans_of(action).items() if words in sql))

    later = plan(lambda: admin.api.get("/invocations", {"cursor": cursor}), "LIMIT 101")
    assert "created_at<?" in later and "TEMP B-TREE" not in later
    assert "TEMP B-TREE" not in plan(lambda: admin.pages.get("/runs/"), "LIMIT 51")
    assert "TEMP B-TREE" not in plan(
        lambda: admin.pages.get("/inbox/?view=history&outcome=denied"), "LIMIT 51"
    )
    assert "status=?" in plan(lambda: admin.api.get("/requests", {"status": "pending"}), "LIMIT 101")


def test_a_home_with_other_statistics_gets_ours_when_it_starts(db):
    with connection.cursor() as cursor:
        ours = set(cursor.execute("SELECT * FROM sqlite_stat1"))
        cursor.execute("ANALYZE")
        assert set(cursor.execute("SELECT * FROM sqlite_stat1")) != ours
        startup.migrate()
        assert set(cursor.execute("SELECT * FROM sqlite_stat1")) == ours
