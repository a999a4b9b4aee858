"""Workspaces' files. They are in the database, so that any worker can go on and backups hold them."""

from django.db import models
from django.utils import timezone

from runs.models.calls import ToolCall
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.invocations import Invocation
from runs.models.masking import ANY, Masked, masks


class Chunk(models.Model):
    """A piece of a file, compressed. It is stored once, however many files and sessions hold it."""

    digest = models.CharField(max_length=64, unique=True)
    data = models.BinaryField()


class ChangeSet(models.Model):
    """Paths, each with what it held before and after. Equal sets, such as copies of a folder, share a row."""

    digest = models.CharField(max_length=64, unique=True, null=True, help_text="Null once it is being freed.")  # noqa: DJ001
    listing = ExactJSON(help_text="The digests of the chunks that hold its JSON. Null until all is stored.")
    chunks = models.ManyToManyField(Chunk, related_name="change_sets", help_text="It keeps these stored.")


@masks(note=ANY)
class WorkspaceSnapshot(Masked):
    """An entry in the history of a session's copy of a folder. It holds only what changed."""

    class Kind(models.TextChoices):
        DRAFT = "draft", "Being stored, or left by a step that did not finish"
        # What the copy holds is the sum of these three, in order.
        COPY = "copy", "The folder as it was copied"
        STEP = "step"
        REVERT = "revert"
        # These are about the real folder.
        PROPOSAL = "proposal", "Shown for approval"
        WRITING = "writing", "Being written to the folder"
        APPLIED = "applied", "Written to the folder"
        UNDONE = "undone", "Partly written, then undone"

    # A snapshot without a run is how the sweep finds files to free, in transactions of its own.
    invocation = models.ForeignKey(Invocation, models.SET_NULL, null=True, related_name="snapshots")
    folder = SafeText()
    change_set = models.ForeignKey(ChangeSet, models.PROTECT, related_name="snapshots")
    kind = models.CharField(max_length=10, choices=Kind, default=Kind.DRAFT)
    number = models.PositiveIntegerField(default=0, help_text="Its order in the session. 0 for a draft.")
    size = models.PositiveIntegerField(help_text="The number of changed paths that a page lists.")
    after_message = models.PositiveBigIntegerField(default=0, help_text="The session's latest message then.")
    step = models.PositiveIntegerField(default=0, help_text="Its run's step. 0 if a fork inherited it.")
    call = models.ForeignKey(ToolCall, models.SET_NULL, null=True, blank=True, related_name="snapshots")
    author = Name(help_text="Who reverted.")
    note = SafeText(help_text="What a copy withheld, how far a revert went back, or why writing was undone.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [
            models.Index(fields=["kind"], condition=models.Q(kind="writing"), name="snapshots_writing")
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.number}"
