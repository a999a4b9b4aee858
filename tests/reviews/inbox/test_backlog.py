from django.db import connection

from tests.support.runs import ask, external_run


def test_no_query_of_the_inbox_sorts_the_backlog(agent, reviewer):
    """On SQLite, whose plans are the same at any size. PostgreSQL plans by its own statistics."""
    ask(external_run(agent))
    queries = []

    def note(execute, sql, parameters, *more):
        if sql.startswith("SELECT") and '"resolved_at" IS NULL' in sql:
            queries.append((sql, parameters))
        return execute(sql, parameters, *more)

    with connection.execute_wrapper(note):
        for path in ("/inbox/", "/inbox/list/", "/inbox/?type=permission"):
            assert reviewer.pages.get(path).status_code == 200
    assert len(queries) >= 9
    with connection.cursor() as cursor:
        for sql, parameters in queries if connection.vendor == "sqlite" else ():
            plan = str(cursor.execute(f"EXPLAIN QUERY PLAN {sql}", parameters).fetchall())
            assert "INDEX inbox_" in plan and "TEMP B-TREE" not in plan, (sql, plan)
