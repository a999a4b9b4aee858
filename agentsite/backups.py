"""A backup is a zip file that holds a SQLite database and the secret key. It restores into either mode."""

import os
import sqlite3
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.contenttypes.models import ContentType
from django.core.management import CommandError, call_command
from django.core.management.color import no_style
from django.db import DatabaseError, connection, connections, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model

from agentsite.home import DATABASE_FILE, SECRET_KEY_FILE
from reviews.actions.restores import Held, hold_unfinished
from runs.models import AuditEntry, Invocation
from runs.models.search import index_copied_passages

SOURCE = "backup"


def write_backup(destination: Path) -> None:
    """Write a consistent snapshot of the database. The server may keep writing meanwhile."""
    with tempfile.TemporaryDirectory(dir=destination.parent) as folder:
        copy, draft = Path(folder, DATABASE_FILE), Path(folder, "draft.zip")
        with (
            closing(sqlite3.connect(connection.settings_dict["NAME"])) as live,
            closing(sqlite3.connect(copy)) as target,
        ):
            live.backup(target)
        draft.touch(0o600)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.write(copy, DATABASE_FILE)
            archive.writestr(SECRET_KEY_FILE, settings.SECRET_KEY)
        with draft.open("r+b") as written:  # Windows syncs only a handle that may write.
            os.fsync(written.fileno())
        draft.replace(destination)


def restore_backup(backup: Path, *, may_have_run: bool) -> tuple[str, Held]:
    """Fill an empty database, all or nothing. Return the secret key, and counts of what was put on hold."""
    if any(model._default_manager.exists() for model in (User, Invocation, AuditEntry)):
        variable = "DATABASE_URL" if settings.SAYSO_SCALED else "SAYSO_HOME"
        raise CommandError(
            f"This database is in use, and a restore overwrites nothing. Set {variable} to a new one."
        )
    with tempfile.TemporaryDirectory(dir=settings.SAYSO_HOME) as folder:
        try:
            with zipfile.ZipFile(backup) as archive:
                key, database = archive.read(SECRET_KEY_FILE).decode(), archive.extract(DATABASE_FILE, folder)
        except (zipfile.BadZipFile, KeyError) as error:
            raise CommandError(f"{backup} is not a whole file from `sayso backup`: {error}") from None
        with _open_source(database), transaction.atomic():
            _copy_all_rows()
            index_copied_passages()
            return key, hold_unfinished(may_have_run=may_have_run)


@contextmanager
def _open_source(database: str) -> Iterator[None]:
    """Open the backup as a second database, migrated to this release."""
    config = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}}
    connections.settings[SOURCE] = connections.configure_settings(config)["default"]
    try:
        try:
            loader = MigrationLoader(connections[SOURCE])
        except DatabaseError as error:
            raise CommandError(f"The backup's database is damaged: {error}") from None
        unknown = set(loader.applied_migrations) - set(loader.disk_migrations or ())
        if any(app in ("runs", "reviews") for app, _ in unknown):
            raise CommandError("The backup comes from a later release of Sayso. Upgrade, then restore it.")
        call_command("migrate", database=SOURCE, verbosity=0, interactive=False, skip_checks=True)
        yield
    finally:
        connections[SOURCE].close()
        del connections[SOURCE], connections.settings[SOURCE]


def _copy_all_rows() -> None:
    """Foreign keys are checked at the commit, so the order does not matter."""
    models = [
        model
        for model in apps.get_models(include_auto_created=True)
        if model._meta.managed and not model._meta.proxy
    ]
    with connection.cursor() as cursor:
        for model in models:
            cursor.execute(f"DELETE FROM {connection.ops.quote_name(model._meta.db_table)}")
            _copy_rows(model)
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)
    ContentType.objects.clear_cache()


def _copy_rows(model: type[Model]) -> None:
    # Plain inserts, because `save()` would reset timestamps, and an audit entry refuses to be saved twice.
    fields, quote = model._meta.local_concrete_fields, connection.ops.quote_name  # type: ignore[attr-defined]
    columns, slots = ", ".join(quote(str(field.column)) for field in fields), ", ".join(["%s"] * len(fields))
    insert = f"INSERT INTO {quote(model._meta.db_table)} ({columns}) VALUES ({slots})"
    rows = model._base_manager.using(SOURCE).values_list(*(field.attname for field in fields)).iterator(200)

    def prepare(field: Any, value: Any) -> Any:
        return field.get_db_prep_save(value, connection)

    with connection.cursor() as cursor:
        while batch := list(islice(rows, 200)):
            cursor.executemany(insert, [list(map(prepare, fields, row)) for row in batch])
