from django.db import models
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import Name


class UsedKey(models.Model):
    """What is left of an outside agent's request once its run is deleted, so that its id is never free again.

    It holds no argument, reply, reason or result.
    """

    class Outcome(models.TextChoices):
        SUCCEEDED = "succeeded"
        FAILED = "failed"
        UNKNOWN = "unknown", "Started, and reported no result"
        DENIED = "denied"
        EXPIRED = "expired"
        CLOSED = "closed", "Cancelled, or answered without starting a call"

    project = models.ForeignKey(Project, models.CASCADE, related_name="used_keys", db_index=False)
    hitl_id = Name()
    token_name = Name()
    invocation_id = models.UUIDField()
    fingerprint = Name(help_text="A keyed digest of the call. Empty if it is not known.")
    outcome = models.CharField(max_length=10, choices=Outcome)
    decided_by = Name()
    decided_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "hitl_id"], name="one_used_key_per_id")]

    def __str__(self) -> str:
        return f"{self.hitl_id} ({self.outcome})"
