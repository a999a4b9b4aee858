"""Notification targets, and the deliveries that are queued for them."""

import uuid

from django.db import models
from django.utils import timezone

from runs.models import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.requests import Risk


class NotificationEvent(models.TextChoices):
    OPENED = "request.opened", "A request opens"
    REMINDED = "request.reminded", "A reminder is due"
    ESCALATED = "request.escalated", "A request escalates"
    RESOLVED = "request.resolved", "A request is resolved"
    RUN_ENDED = "run.ended", "A run ends"


class Target(models.Model):
    class Kind(models.TextChoices):
        APPRISE = "apprise", "Slack, email or another Apprise service"
        WEBHOOK = "webhook", "Signed webhook"
        SLACK = "slack", "Slack channel, with buttons"

    project = models.ForeignKey(Project, models.CASCADE, related_name="targets")
    name = Name()
    kind = models.CharField(max_length=10, choices=Kind)
    sealed = SafeText(help_text="Its address, and a webhook's signing secret, encrypted.")
    hint = Name(help_text="The part of the address that is no credential.")
    events = ExactJSON(default=list)
    min_risk = models.PositiveSmallIntegerField(choices=Risk, default=Risk.UNSTATED)
    group = models.ForeignKey("reviews.Group", models.RESTRICT, null=True, blank=True, related_name="targets")
    rests_until = models.DateTimeField(
        default=timezone.now, help_text="A sender's lease, or a pause after one."
    )
    failures = models.PositiveIntegerField(default=0, help_text="Tries that failed in a row.")

    def __str__(self) -> str:
        return self.name


class Delivery(models.Model):
    class Status(models.TextChoices):
        WAITING = "waiting"
        SENT = "sent"
        SKIPPED = "skipped"
        FAILED = "failed"

    target = models.ForeignKey(Target, models.CASCADE, related_name="deliveries")
    message_id = models.UUIDField(default=uuid.uuid4, help_text="The same on every try.")
    event = Name()
    data = ExactJSON(default=dict)
    status = models.CharField(max_length=10, choices=Status, default=Status.WAITING)
    attempts = models.PositiveSmallIntegerField(default=0)
    outcome = SafeText()
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    due_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [models.Index(fields=["status", "due_at"])]

    def __str__(self) -> str:
        return f"{self.event} to {self.target}"

    @property
    def project(self) -> Project:
        return self.target.project
