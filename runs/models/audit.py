from typing import Any, NoReturn

from django.db import models
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name
from runs.models.masking import ANY, Masked, MaskedQuerySet, masks
from runs.protocol.errors import Forbidden


def _refuse() -> NoReturn:
    raise Forbidden("Audit entries cannot be changed or deleted.")


class AppendOnly(MaskedQuerySet["AuditEntry"]):
    def update(self, **changes: Any) -> NoReturn:
        _refuse()

    def delete(self) -> NoReturn:
        _refuse()


@masks(detail=ANY)
class AuditEntry(Masked):
    """Who did what. It names its subjects without foreign keys, so that it outlives them."""

    project = models.ForeignKey(Project, models.PROTECT, related_name="audit_entries", db_index=False)
    at = models.DateTimeField(default=timezone.now)
    actor = Name()
    role = Name()
    action = Name()
    subject = Name()
    invocation_id = models.UUIDField(null=True, blank=True, db_index=True)
    detail = ExactJSON(default=dict)
    position = models.BigIntegerField(
        null=True, blank=True, help_text="Its place in the feed, which it is given after it has committed."
    )

    objects = AppendOnly.as_manager()  # type: ignore[misc]

    class Meta:
        verbose_name_plural = "audit entries"
        indexes = [
            models.Index(fields=["project", "-id"]),
            models.Index(fields=["project", "action", "-id"]),
            models.Index(fields=["project", "position", "id"]),
        ]

    def __str__(self) -> str:
        return f"{self.actor}: {self.action} {self.subject}"

    def save(self, *args: Any, **kwargs: Any) -> None:
        if not self._state.adding:
            _refuse()
        super().save(force_insert=True, using=kwargs.get("using"))

    def delete(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse()
