from django.db import models, transaction
from django.utils import timezone

from runs.models.fields import SafeText
from runs.models.invocations import Invocation


class ReplyTransaction(transaction.Atomic):
    """Wraps an action and the storing of its reply. Unlike in other transactions, reads in it stay masked."""

    def __init__(self) -> None:
        super().__init__(using=None, savepoint=True, durable=False)


class StoredReply(models.Model):
    """What a POST with an `Idempotency-Key` answered."""

    key = models.CharField(max_length=64, primary_key=True, help_text="A digest of the token and the key.")
    fingerprint = models.CharField(max_length=64, help_text="A digest of the path and the body.")
    status = models.PositiveSmallIntegerField(default=0)
    content_type = models.CharField(max_length=100, blank=True)
    body = models.BinaryField(default=bytes)
    location = SafeText(help_text="In place of a body: the route from which the reply is read again.")
    invocation = models.ForeignKey(
        Invocation,
        models.CASCADE,
        null=True,
        blank=True,
        related_name="+",
        db_constraint=False,
        help_text="The run with which the reply is deleted.",
    )
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        verbose_name_plural = "stored replies"

    def __str__(self) -> str:
        return self.key[:12]
