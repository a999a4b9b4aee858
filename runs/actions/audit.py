"""Writing the audit log."""

from typing import Any
from uuid import UUID

from runs.masking.readers import Reader
from runs.models import AuditEntry, Caller, fast_sql
from runs.protocol.masker import Masker


def audit(action: str, subject: object, /, *, by: Caller, run: UUID | None = None, **detail: Any) -> None:
    """Record `noun.verb`, such as `request.answered`, in the transaction that did it."""
    # An entry is immutable and outlives its run, and text that a person typed may quote the run's secrets.
    is_typed = by.role != "rule" and bool(detail.get("reason") or detail.get("text"))
    masker = Reader().masker_of(run) if run and is_typed else Masker()
    entry = AuditEntry(
        project=by.project,
        actor=by.name,
        role=by.role,
        action=action,
        subject=str(subject),
        invocation_id=run,
        detail=masker.value(detail),
    )
    fast_sql.insert([entry])
