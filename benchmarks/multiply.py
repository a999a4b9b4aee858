"""`multiply RUN_ID COPIES` fills the tables with copies of one real run's session, blocks and requests."""

import sys
import uuid
from datetime import timedelta

import django

django.setup()

from django.db import connection, transaction  # noqa: E402
from django.utils import timezone  # noqa: E402

from runs.models import Invocation  # noqa: E402
from runs.models.search import IndexProgress  # noqa: E402


def insert(row, changes):
    """One copy of `row` for each dict in `changes`."""
    fields = [field for field in row._meta.local_concrete_fields if field is not row._meta.auto_field]
    same = [field.get_db_prep_save(getattr(row, field.attname), connection) for field in fields]
    columns = ", ".join(connection.ops.quote_name(field.column) for field in fields)
    values = [
        [
            field.get_db_prep_save(change[field.attname], connection) if field.attname in change else kept
            for field, kept in zip(fields, same, strict=True)
        ]
        for change in changes
    ]
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {row._meta.db_table} ({columns}) FROM STDIN") as copy:
                for each in values:
                    copy.write_row(each)
        else:
            cursor.executemany(
                f"INSERT INTO {row._meta.db_table} ({columns}) VALUES ({', '.join(['%s'] * len(fields))})",
                values,
            )


run, copies = Invocation.objects.get(id=sys.argv[1]), int(sys.argv[2])
earliest = Invocation.objects.order_by("created_at")[0].created_at - timedelta(days=1)
for start in range(0, copies, 2000):
    times = {
        uuid.uuid4(): earliest - timedelta(seconds=10 * each)
        for each in range(start, min(start + 2000, copies))
    }
    with transaction.atomic():
        insert(run.session, [{"id": each} for each in times])
        copied = [
            {"id": key, "session_id": key, "created_at": at, "active_at": at} for key, at in times.items()
        ]
        insert(run, copied)
        indexed = IndexProgress(seq=run.seq, version=run.version, active_at=timezone.now())
        insert(indexed, [{"invocation_id": each, "active_at": at} for each, at in times.items()])
        for block in run.blocks.all():
            insert(block, [{"invocation_id": each} for each in times])
        for hitl_request in run.requests.all():
            own = [
                {"id": uuid.uuid4(), "hitl_id": uuid.uuid4().hex, "invocation_id": each, "created_at": at}
                for each, at in times.items()
            ]
            insert(hitl_request, own)
if connection.vendor == "postgresql":  # As autovacuum would have, had the rows come over time.
    connection.cursor().execute("VACUUM ANALYZE")
