"""Giving audit entries their order in the feed.

Ids will not do. PostgreSQL hands them out before the commit, so entry 7 can appear after a collector has read
entry 8. A lock around every audited transaction would fix that, but answers would wait for each other.
So readers number the entries that have committed, and an entry that commits late gets a later number.
"""

import time

from django.db import transaction
from django.db.models import F, Max, QuerySet

from runs.models import AuditEntry, Project

BATCH = 5_000


def number_new_entries(project: Project) -> bool:
    """Number one batch. True if more entries may be waiting for a number."""
    # A plain queryset, since the model's own refuses every update.
    waiting: QuerySet[AuditEntry] = QuerySet(AuditEntry).filter(project=project, position=None)
    if not waiting.exists():
        return False
    with transaction.atomic():
        Project.objects.select_for_update(no_key=True).get(pk=project.pk)  # One reader numbers at a time.
        if not (ids := list(waiting.order_by("pk").values_list("pk", flat=True)[:BATCH])):
            return False
        # At least the time in microseconds, so that after an older backup is restored, new numbers are
        # still above every cursor that collectors hold.
        first = max(last_position(project) + 1, time.time_ns() // 1000)
        waiting.filter(pk__range=(ids[0], ids[-1])).update(position=F("pk") + (first - ids[0]))
    return len(ids) == BATCH


def last_position(project: Project) -> int:
    return project.audit_entries.aggregate(last=Max("position"))["last"] or 0
