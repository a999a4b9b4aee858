"""The state of a hosted run's tool calls. A worker resumes a run from these rows alone."""

import secrets
import uuid

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.invocations import Invocation
from runs.models.masking import ANY, Column, Masked, masks
from runs.models.messages import Message
from runs.models.requests import HitlRequest


class Stage(models.TextChoices):
    NEW = "new", "Not yet checked"
    READY = "ready", "May start, once any permission is given"
    RUNNING = "running"
    ASKING = "asking", "Is itself a question"
    SUSPENDED = "suspended", "Stopped at a checkpoint"
    UNKNOWN = "unknown", "Started, and may or may not have acted"
    DELEGATED = "delegated"
    HANDED_OVER = "handed_over", "Left to the AG-UI client"
    DONE = "done"


@masks(
    arguments=Column(lambda masker, call, value: masker.arguments(call.name, value)),
    report=ANY,
    late_result=ANY,
    traceback=ANY,
)
class ToolCall(Masked):
    """Change it only under its run's lock. Its id is the tool's idempotency key."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="tool_calls", db_index=False)
    message = models.ForeignKey(Message, models.CASCADE, related_name="tool_calls")
    position = models.PositiveIntegerField(help_text="Among its message's calls.")
    call_id = Name()
    name = Name()
    block_id = Name()
    arguments = ExactJSON(help_text="The model's, validated. An edit is on the permission.")

    stage = models.CharField(max_length=12, choices=Stage, default=Stage.NEW)
    permission = models.ForeignKey(HitlRequest, models.SET_NULL, null=True, blank=True, related_name="+")
    waiting_on = models.ForeignKey(HitlRequest, models.SET_NULL, null=True, blank=True, related_name="+")
    child = models.ForeignKey(Invocation, models.SET_NULL, null=True, blank=True, related_name="+")
    starts = models.PositiveIntegerField(default=0, help_text="The result of any earlier start is late.")
    failures = models.PositiveIntegerField(default=0)
    retry_at = models.DateTimeField(null=True, blank=True)
    started_at = models.DateTimeField(null=True, blank=True, help_text="Of the latest start.")
    finished_at = models.DateTimeField(null=True, blank=True)

    report = ExactJSON(help_text="What the model reads.")
    late_result = ExactJSON(help_text="What a start gave after it had been given up on.")
    traceback = SafeText()
    is_reported = models.BooleanField(default=False, help_text="Its turn's results are stored as messages.")

    class Meta:
        indexes = [models.Index(fields=["invocation", "is_reported"])]

    def __str__(self) -> str:
        return f"{self.name} {self.call_id}"

    @property
    def project(self) -> Project:
        return self.invocation.project

    @property
    def result_block_id(self) -> str:
        return f"{self.block_id}-result"

    @property
    def written_arguments(self) -> str:
        return self.message.body["tool_calls"][self.position]["function"]["arguments"]


class Checkpoint(models.Model):
    """The state with which a tool suspended, and the request that it waits for."""

    class Status(models.TextChoices):
        PENDING = "pending"
        COMPLETED = "completed"
        EXPIRED = "expired"
        FAILED = "failed"
        CANCELLED = "cancelled"

    call = models.ForeignKey(ToolCall, models.CASCADE, related_name="checkpoints")
    request = models.OneToOneField(HitlRequest, models.CASCADE, related_name="checkpoint")
    state = ExactJSON(editable=False, help_text="Erased when the call ends, since it may hold secrets.")
    status = models.CharField(max_length=10, choices=Status, default=Status.PENDING)
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"checkpoint {self.pk} ({self.status})"


def new_callback_id() -> str:
    return f"cb_{secrets.token_urlsafe(32)}"


def callback_url(callback_id: str) -> str:
    return settings.SAYSO_URL + reverse("api-1:callback", args=[callback_id])


class Callback(models.Model):
    """How an outside service answers a request. It is all secret, and so kept apart from the request."""

    request = models.OneToOneField(HitlRequest, models.CASCADE, related_name="callback")
    callback_id = Name(unique=True, default=new_callback_id, editable=False)
    auth_url = SafeText(editable=False, help_text="A hosted tool's real address, which holds the id.")
    payload = ExactJSON(editable=False, help_text="What the service sent.")

    def __str__(self) -> str:
        return f"callback {self.pk}"

    @property
    def url(self) -> str:
        return callback_url(self.callback_id)
