"""Prepares the database before any of Sayso's commands runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from django.conf import settings
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from filelock import FileLock

from runs.actions.members import ensure_project
from runs.models.sqlite_stats import store_sqlite_stats

MIGRATION_LOCK = 0x5A150


def migrate() -> None:
    if _has_unapplied_migrations():
        with _migration_lock():
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    store_sqlite_stats()  # A release can change the statistics without a migration.
    ensure_project()


def _has_unapplied_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


@contextmanager
def _migration_lock() -> Iterator[None]:
    """Processes that start together migrate one after another."""
    if not settings.SAYSO_SCALED:
        with FileLock(settings.SAYSO_HOME / "migrate.lock"):
            yield
        return
    # A transaction on a second connection holds the lock. A session's lock would not survive PgBouncer.
    with closing(connection.copy()) as holder:
        holder.set_autocommit(False)
        holder.cursor().execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        holder.cursor().execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
        try:
            yield
        finally:
            holder.rollback()
