"""The states of an upload: stored, claimed by a worker, read, then deleted. The sweep requeues lost ones."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.core.files import File
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from runs.actions.audit import audit
from runs.actions.due_rows import for_each_due
from runs.actions.leases import lease_end
from runs.actions.locks import announce
from runs.actions.scheduling import send_task
from runs.models import Caller
from runs.models.access import PEOPLE
from runs.models.uploads import Upload, UploadPiece
from runs.protocol import limits, strict_json
from runs.protocol.errors import Forbidden, Invalid

PIECE_BYTES = 2**20
RESEND_AFTER = timedelta(seconds=5)
STORED_WITHIN = timedelta(hours=1)
PROGRESS = ("files_done", "records_done", "bytes_read", "imported", "skipped", "failed", "problems", "notes")


def store_upload(files: Sequence["File[Any]"], format: str, *, by: Caller) -> Upload:
    """Each piece is a write of its own, so that a large file does not hold up answers."""
    by.require(PEOPLE, "import runs")
    if not files:
        raise Invalid("choose at least one file", field="files")
    upload = Upload.objects.create(
        project=by.project,
        user=by.user,
        user_name=by.name,
        names=[strict_json.storable(file.name or "upload") for file in files],
        format=format,
        size=sum(file.size for file in files),
        due_at=timezone.now() + STORED_WITHIN,
    )
    for position, file in enumerate(files):
        for number, data in enumerate(file.chunks(PIECE_BYTES)):
            with transaction.atomic():
                UploadPiece.objects.create(upload=upload, file=position, number=number, data=data)
    with transaction.atomic():
        Upload.objects.filter(pk=upload.pk).update(is_complete=True)
        audit("upload.received", upload, by=by, files=len(files), bytes=upload.size)
        _enqueue(upload)
    return upload


@transaction.atomic
def claim_upload(upload_id: str) -> Upload | None:
    waiting = Upload.objects.filter(pk=upload_id, is_complete=True, is_claimed=False, due_at__isnull=False)
    if waiting.update(is_claimed=True, attempt=F("attempt") + 1, due_at=lease_end()):
        return Upload.objects.get(pk=upload_id)
    return None


@transaction.atomic
def save_progress(upload: Upload) -> bool:
    """Store progress and renew the claim. Return False if the upload was stopped or another worker has it."""
    claimed = Upload.objects.filter(pk=upload.pk, attempt=upload.attempt, due_at__isnull=False)
    announce(upload.project_id, "uploads")
    progress = {name: getattr(upload, name) for name in PROGRESS}
    return bool(claimed.update(**progress, is_claimed=True, due_at=lease_end()))


def link_run(upload: Upload, run_id: UUID) -> None:
    # Two of its files may add to one run.
    Upload.runs.through.objects.get_or_create(upload=upload, invocation_id=run_id)


@transaction.atomic
def finish_upload(upload: Upload, error: str = "") -> None:
    if Upload.objects.filter(pk=upload.pk, due_at__isnull=False).update(due_at=None, error=error):
        upload.pieces.all().delete()
        announce(upload.project_id, "uploads")


@transaction.atomic
def stop_upload(upload: Upload, *, by: Caller) -> None:
    if upload.user != by.user and not by.is_admin:
        raise Forbidden("Only an admin, or whoever uploaded it, may stop an import.")
    if not upload.is_done:
        finish_upload(upload, f"Stopped by {by.name}. The runs imported until then are kept.")
        audit("upload.stopped", upload, by=by)


def recover_uploads() -> None:
    overdue = Upload.objects.filter(due_at__lte=timezone.now())

    @transaction.atomic
    def recover(found: Upload) -> None:
        if (upload := overdue.select_for_update(no_key=True).filter(pk=found.pk).first()) is None:
            return
        if not upload.is_complete:
            finish_upload(upload, "The server stopped while it stored the files. Upload them again.")
        elif upload.is_claimed and upload.attempt >= limits.EXPIRED_LEASES_IN_A_ROW:
            finish_upload(upload, f"Its worker stopped {upload.attempt} times. Try `sayso import`.")
        else:
            _enqueue(upload)

    for_each_due("recover upload", overdue.only("pk"), recover, limit=20)


def _enqueue(upload: Upload) -> None:
    Upload.objects.filter(pk=upload.pk).update(is_claimed=False, due_at=timezone.now() + RESEND_AFTER)
    announce(upload.project_id, "uploads")
    send_task("runs.import_upload", str(upload.pk))
