from django.db import models
from django.utils import timezone

from runs.models import Project
from runs.models.fields import ExactJSON, Name, SafeText


class CompleteSnapshots(models.Manager["Snapshot"]):
    def get_queryset(self) -> models.QuerySet["Snapshot"]:
        return super().get_queryset().filter(is_complete=True)


class Snapshot(models.Model):
    """An export, frozen. Its bytes are in the database, where every process and every backup finds them."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="snapshots", db_index=False)
    name = Name()
    format = Name()
    recipe = ExactJSON(default=dict, help_text="The filters, the seed and the test share that made it.")
    files = ExactJSON(default=dict, help_text="The rows, bytes and sha256 of each split.")
    report = ExactJSON(default=dict)
    card = SafeText()
    created_by = Name()
    created_at = models.DateTimeField(default=timezone.now)
    is_complete = models.BooleanField(default=True, help_text="False while its parts are stored or deleted.")

    objects = CompleteSnapshots()
    with_incomplete = models.Manager["Snapshot"]()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "name"], condition=models.Q(is_complete=True), name="one_snapshot_per_name"
            )
        ]

    def __str__(self) -> str:
        return self.name


class SnapshotPart(models.Model):
    snapshot = models.ForeignKey(Snapshot, models.CASCADE, related_name="parts")
    split = models.CharField(max_length=5)
    compressed = models.BinaryField()

    def __str__(self) -> str:
        return f"{self.split} {self.pk}"
