"""Fixed statistics for SQLite's query planner.

Without statistics, the planner assumes that `project = ?` or `status = ?` is as selective as a key, and scans
a whole backlog to find one run's requests. `ANALYZE` would have to be rerun, and would differ in each home.
With these, a query has the same plan in a test as in a large installation.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.utils import CursorWrapper

ROWS, ROWS_PER_KEY = 1_000_000, 10
LARGE_TABLES = (
    "runs_session",
    "runs_invocation",
    "runs_hitlrequest",
    "runs_auditentry",
    "reviews_annotation",
    "reviews_assignment",
)
# Columns with few distinct values, and the number assumed for each. Only the relative sizes matter.
PARTS = {
    **dict.fromkeys(("driver", "risk", "resolved_by_id", "user_id", "group_id", "queue_id"), 2),
    **dict.fromkeys(("agent", "tool_name", "action", "rater", "token_name"), 4),
    "status": 5,
    "project_id": 10,
    "parent_id": 12,  # Mostly NULL. `IS NULL` counts as twice the rows, and must lose to the project.
    "state": 20,  # So that a list of all unfinished states still beats a scan.
}


def store_sqlite_stats(using: str = DEFAULT_DB_ALIAS, **_: Any) -> None:
    database = connections[using]
    if database.vendor != "sqlite":
        return
    with database.cursor() as cursor:
        wanted = {(table, *stats) for table in LARGE_TABLES for stats in _index_stats(cursor, table)}
        if wanted == _stored(cursor):
            return
        with transaction.atomic(using):
            cursor.execute("ANALYZE sqlite_master")  # It creates the table of statistics, and reads it again.
            cursor.execute("DELETE FROM sqlite_stat1")
            cursor.executemany("INSERT INTO sqlite_stat1 VALUES (%s, %s, %s)", list(wanted))
            cursor.execute("ANALYZE sqlite_master")


def _stored(cursor: CursorWrapper) -> set[tuple[str, ...]]:
    exists = cursor.execute("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_stat1'").fetchone()
    return set(cursor.execute("SELECT tbl, idx, stat FROM sqlite_stat1").fetchall()) if exists else set()


def _index_stats(cursor: CursorWrapper, table: str) -> Iterator[tuple[str, str]]:
    cursor.execute('SELECT name, "unique" FROM pragma_index_list(%s) WHERE NOT partial', [table])
    for index, is_unique in cursor.fetchall():
        cursor.execute("SELECT name FROM pragma_index_info(%s) ORDER BY seqno", [index])
        counts = [ROWS, *_matches([name for (name,) in cursor.fetchall()], is_unique)]
        yield index, f"{' '.join(map(str, counts))} noskipscan"


def _matches(columns: Sequence[str], is_unique: bool) -> Iterator[int]:
    """How many rows are equal in the first column, in the first two, and so on."""
    rows = ROWS
    for column in columns:
        rows = max(1, rows // PARTS[column]) if column in PARTS else min(rows, ROWS_PER_KEY)
        yield 1 if is_unique and column == columns[-1] else rows
