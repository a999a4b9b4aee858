"""Imports an upload in a worker. After a crash it continues from the last saved progress."""

import io
import logging
import time
from contextlib import closing
from typing import Any

from django.db import InterfaceError, OperationalError
from django.db.models import Sum
from django.db.models.functions import Length

from runs.importers.files import Outcome, import_file
from runs.importers.registry import format_named
from runs.importers.upload_state import claim_upload, finish_upload, link_run, save_progress
from runs.models import Caller
from runs.models.uploads import Upload

logger = logging.getLogger(__name__)

PROBLEMS_KEPT = 200
REPORT_SECONDS = 0.5


class Pieces(io.RawIOBase):
    """One uploaded file, read from the database a piece at a time."""

    def __init__(self, upload: Upload, file: int) -> None:
        self.upload, self.rows = upload, upload.pieces.filter(file=file).values_list("data", flat=True)
        self.number, self.piece = 0, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self.piece.readinto(buffer)):
            self.piece = io.BytesIO(self.rows.filter(number=self.number).first() or b"")
            self.number += 1
            count = self.piece.readinto(buffer)
        self.upload.bytes_read += count
        return count


def work_on(upload_id: str) -> None:
    if (upload := claim_upload(upload_id)) is None:
        return
    by = Caller.for_user(upload.user, upload.project) if upload.user else None
    if by is None:
        finish_upload(upload, f"{upload.user_name} is no longer a member of this project.")
        return
    try:
        if _read_files(upload, by):
            finish_upload(upload)
    except (OperationalError, InterfaceError) as error:
        logger.warning(
            "Upload %s lost the database, and resumes when its claim expires: %s", upload_id, error
        )
    except Exception as error:
        logger.exception("Upload %s failed", upload_id)
        finish_upload(upload, f"The import failed: {type(error).__name__}. The server's log has the cause.")


def _read_files(upload: Upload, by: Caller) -> bool:
    format = format_named(upload.format) if upload.format else None
    read = upload.pieces.filter(file__lt=upload.files_done).aggregate(bytes=Sum(Length("data")))
    upload.bytes_read, report_at = read["bytes"] or 0, time.monotonic() + REPORT_SECONDS
    for name in upload.names[upload.files_done :]:
        raw: Any = Pieces(upload, upload.files_done)
        with closing(import_file(raw, name, format, by=by, start=upload.records_done)) as outcomes:
            for outcome in outcomes:
                _count(upload, outcome)
                if time.monotonic() > report_at:
                    if not save_progress(upload):
                        return False
                    report_at = time.monotonic() + REPORT_SECONDS
        upload.files_done, upload.records_done = upload.files_done + 1, 0
    return save_progress(upload)


def _count(upload: Upload, outcome: Outcome) -> None:
    upload.records_done += 1
    setattr(upload, outcome.status, getattr(upload, outcome.status) + 1)
    if outcome.run_id:
        link_run(upload, outcome.run_id)
    if outcome.problem and len(upload.problems) < PROBLEMS_KEPT:
        upload.problems.append(outcome.problem)
    if outcome.note and len(upload.notes) < PROBLEMS_KEPT:
        upload.notes.append(outcome.note)
