"""Uploaded files awaiting import. They are in the database, since web and worker may share no disk."""

import uuid

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.invocations import Invocation


class Upload(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="uploads")
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+")
    user_name = Name()
    names = ExactJSON(default=list, help_text="The files' names, in the order in which they are read.")
    format = Name(help_text="Blank to detect it.")
    size = models.PositiveBigIntegerField()

    attempt = models.PositiveIntegerField(default=0, help_text="Progress from any other attempt is refused.")
    due_at = models.DateTimeField(
        null=True, db_index=True, help_text="When the sweep steps in. Null once done."
    )
    is_claimed = models.BooleanField(default=False)
    is_complete = models.BooleanField(default=False, help_text="All of its bytes are stored.")

    files_done = models.PositiveIntegerField(default=0)
    records_done = models.PositiveBigIntegerField(default=0, help_text="In the file that is being read.")
    bytes_read = models.PositiveBigIntegerField(default=0)
    imported = models.PositiveBigIntegerField(default=0)
    skipped = models.PositiveBigIntegerField(default=0)
    failed = models.PositiveBigIntegerField(default=0)
    problems = ExactJSON(default=list, help_text="The first of the failures.")
    notes = ExactJSON(default=list, help_text="The first of the remarks, such as that a run was extended.")
    runs = models.ManyToManyField(Invocation, related_name="uploads", help_text="Those that it imported.")
    error = SafeText(help_text="Why it stopped early.")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        more = f" and {len(self.names) - 1:,} more" if len(self.names) > 1 else ""
        return f"{self.names[0]}{more}"

    @property
    def is_done(self) -> bool:
        return self.due_at is None


class UploadPiece(models.Model):
    upload = models.ForeignKey(Upload, models.CASCADE, related_name="pieces", db_index=False)
    file = models.PositiveIntegerField()
    number = models.PositiveIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["upload", "file", "number"], name="one_piece_per_place")
        ]
