"""Records which forms were submitted, and the reply to each, so that a form acts once.

A submission is identified by a string that only its browser can repeat. The database holds a digest of that
string, and the reply encrypted with a key derived from it, so the server alone cannot read the reply.
"""

import hashlib

from django.db import IntegrityError, transaction
from django.db.models import QuerySet

from runs.encryption import seal, unseal
from runs.models.replies import StoredReply
from runs.protocol.strict_json import Json

UNFINISHED = 0  # In place of an HTTP status.


def claim(submission: str) -> bool:
    """True for one caller only, in any process. It commits at once, so that no view runs under its lock."""
    try:
        with transaction.atomic():
            StoredReply.objects.create(key=_key(submission), status=UNFINISHED)
    except IntegrityError:
        return False
    return True


@transaction.atomic
def release(submission: str) -> None:
    """Let the submission be sent again, since it changed nothing."""
    _row(submission).delete()


@transaction.atomic
def store_reply(submission: str, status: int, reply: Json) -> None:
    _row(submission).update(status=status, body=seal(reply, key=submission).encode())


def find_reply(submission: str) -> tuple[int, Json] | None:
    """The status and the reply. None if nobody has claimed the submission."""
    if (stored := _row(submission).first()) is None:
        return None
    return stored.status, unseal(bytes(stored.body).decode(), key=submission) if stored.body else {}


def _row(submission: str) -> QuerySet[StoredReply]:
    return StoredReply.objects.filter(key=_key(submission))


def _key(submission: str) -> str:
    return hashlib.sha256(f"form\n{submission}".encode()).hexdigest()
