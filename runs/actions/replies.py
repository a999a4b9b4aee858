"""Stored replies to POSTs: how long they are kept, and when their transaction opens."""

from collections.abc import Callable
from datetime import timedelta

from django.utils import timezone

from runs.models import fast_sql
from runs.models.replies import StoredReply

KEPT_FOR = timedelta(hours=24)

# An action with slow checks calls this after them, just before its transaction. The API opens an outer
# transaction there, to store its reply together with the effect.
BeforeWrite = Callable[[], object]


def nothing() -> None:
    """The `BeforeWrite` of callers that store no reply."""


def store_reply(reply: StoredReply) -> None:
    """Call it in the transaction of the POST's effect. Raises `IntegrityError` if the key has a reply."""
    fast_sql.insert([reply])


def forget_old_replies() -> None:
    old = StoredReply.objects.filter(created_at__lte=timezone.now() - KEPT_FOR)
    if keys := list(old.values_list("key", flat=True)[:900]):
        StoredReply.objects.filter(key__in=keys).delete()
