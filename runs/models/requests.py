"""Requests: an agent's questions to people, with their answers."""

import uuid
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import models
from django.urls import reverse
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.invocations import Driver, Invocation
from runs.models.masking import ANY, Column, Masked, masks
from runs.models.messages import Message
from runs.protocol.answers import Decision
from runs.protocol.rules import Demands
from runs.protocol.secrets import mask


class Status(models.TextChoices):
    PENDING = "pending"
    ANSWERED = "answered"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


class Via(models.TextChoices):
    """How a request was answered. Only `PERSON` is a person's judgement of that one step."""

    PERSON = "person"
    BULK = "bulk"
    RULE = "rule"
    CALLBACK = "callback"


class Risk(models.IntegerChoices):
    UNSTATED = 0
    LOW = 1
    MEDIUM = 2
    HIGH = 3
    CRITICAL = 4


class ModelVerdict(models.TextChoices):
    """What the screening model says about a call."""

    SAFE = "safe"
    UNSAFE = "unsafe"
    UNSURE = "unsure"


_ARGUMENTS = Column(
    lambda masker, row, value: masker.arguments(row.tool_name, mask(value, row.schema)),
    is_question=True,
)

SHOWS_CHANGES = "shows_changes"  # A key of `metadata`.
# `shows_changes` as a filter, for reports on what an allow rule would approve.
ABOUT_CHANGES = models.Q(tool_name="apply_changes", metadata__contains=SHOWS_CHANGES)

# The inbox's order. `NULLS LAST` would say the same, but SQLite cannot take that from an index.
MOST_URGENT_FIRST = (
    models.F("is_flagged").desc(),
    models.F("risk").desc(),
    models.ExpressionWrapper(models.Q(expires_at=None), models.BooleanField()).asc(),
    models.F("expires_at").asc(),
    models.F("created_at").asc(),
    models.F("id").asc(),
)
# True of pending requests. A query that says so can use the indexes that hold only those.
UNRESOLVED = models.Q(resolved_at=None)
UNSPENT_APPROVAL = models.Q(status=Status.ANSWERED, decision=Decision.APPROVE, started_at=None)


@masks(
    data=Column(is_question=True),
    original_arguments=_ARGUMENTS,
    arguments=_ARGUMENTS,
    value=Column(lambda masker, row, value: masker.described(value, row.schema), is_question=True),
    metadata=ANY,
    reason=ANY,
    result=ANY,
    screening=Column(lambda masker, row, value: value | {"reason": masker.text(value["reason"])}),
)
class HitlRequest(Masked):
    """A question to a person. Change it only under `actions.locks.lock_request`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="requests", db_index=False)
    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="requests")
    hitl_id = Name()
    hitl_type = Name()
    agent = Name()
    risk = models.PositiveSmallIntegerField(choices=Risk, default=Risk.UNSTATED)

    data = ExactJSON(default=dict)
    tool_name = Name()
    tool_call_id = Name()
    original_arguments = ExactJSON(help_text="What the agent asked for.")
    arguments = ExactJSON(help_text="What will run: the original, or the latest edit.")
    schema = ExactJSON(help_text="Describes `arguments` if there are any, and otherwise `value`.")
    decisions = ExactJSON(default=list, help_text="The decisions that the agent can honour.")
    editable = models.BooleanField(default=False)
    metadata = ExactJSON(default=dict)
    message = models.ForeignKey(
        Message,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="requests",
        help_text="The turn that asked.",
    )
    block_id = Name()
    node_id = Name()
    after_seq = models.PositiveBigIntegerField(default=0, help_text="The run's `seq` when it asked.")
    version = models.PositiveIntegerField(default=0, help_text="The run's `version` at its last change.")
    type_as_asked = Name(help_text="Its first `hitl_type`, if a restore has put its outcome in doubt.")
    wakes_alone = models.BooleanField(default=False, help_text="Its answer need not wait for its siblings.")

    # The rules' verdict. The rule is named without a foreign key, so that the record outlives it.
    rule_id = models.BigIntegerField(null=True, blank=True)
    rule_name = Name()
    rule_note = SafeText(help_text="Why the rule left it to a person, if that is not plain.")
    asked_by_rule = models.BooleanField(default=False, help_text="If so, it takes no scope.")
    is_spot_check = models.BooleanField(default=False)
    approvals_needed = models.PositiveSmallIntegerField(default=1)
    approvals_given = models.PositiveSmallIntegerField(default=0)
    approver_groups = ExactJSON(default=list, help_text="An approver must be in each of these.")
    bars_starter = models.BooleanField(default=False)
    first_ruling = ExactJSON(help_text="What an ask rule demanded of the agent's own arguments.")

    screening = ExactJSON(help_text="A model's `verdict` on `original_arguments`, its `reason` and `model`.")
    is_flagged = models.BooleanField(
        default=False, help_text="The verdict is `unsafe`, so it is listed first."
    )

    status = models.CharField(max_length=10, choices=Status, default=Status.PENDING)
    revision = models.PositiveIntegerField(default=0)
    decision = Name()
    edited = models.BooleanField(default=False)
    value = ExactJSON()
    reason = SafeText()
    via = models.CharField(max_length=10, choices=Via, blank=True)
    resolved_by = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    resolved_by_name = Name()

    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(null=True, blank=True)
    resolved_at = models.DateTimeField(null=True, blank=True)

    # The receipt: what followed the answer.
    delivered_at = models.DateTimeField(null=True, blank=True)
    started_at = models.DateTimeField(null=True, blank=True, help_text="When the approval was spent.")
    finished_at = models.DateTimeField(null=True, blank=True)
    result = ExactJSON()
    result_is_error = models.BooleanField(default=False)

    class Meta:
        verbose_name = "HITL request"
        constraints = [models.UniqueConstraint(fields=["project", "hitl_id"], name="one_request_per_id")]
        indexes = [
            # Wide, so that requests are counted without reading the rows.
            models.Index(
                fields=["project", "status", "-risk", "expires_at", "created_at", "hitl_type", "id"]
            ),
            models.Index("project", "status", *MOST_URGENT_FIRST, condition=UNRESOLVED, name="inbox_order"),
            models.Index(
                "project",
                "status",
                "hitl_type",
                *MOST_URGENT_FIRST,
                condition=UNRESOLVED,
                name="inbox_by_type",
            ),
            models.Index("project", "status", "created_at", condition=UNRESOLVED, name="inbox_by_age"),
            models.Index(fields=["project", "-created_at", "-id"]),
            # Wide, so that /insights/ counts outcomes without reading the rows.
            models.Index(
                fields=[
                    "project",
                    "-resolved_at",
                    "status",
                    "decision",
                    "edited",
                    "via",
                    "agent",
                    "tool_name",
                ]
            ),
            models.Index(fields=["project", "tool_name", "-created_at"]),
            models.Index(fields=["status", "expires_at"]),
            models.Index(fields=["rule_id", "-created_at"]),
            models.Index(fields=["rule_id"], condition=models.Q(is_spot_check=True), name="spot_checks"),
            models.Index(
                fields=["project", "resolved_at"],
                condition=models.Q(screening__isnull=False),
                name="screened",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.hitl_type} {self.tool_name or self.hitl_id}"

    def get_absolute_url(self) -> str:
        return reverse("request", args=[self.id])

    @property
    def is_pending(self) -> bool:
        return self.status == Status.PENDING

    @property
    def first_type(self) -> str:
        return self.type_as_asked or self.hitl_type

    @property
    def shows_changes(self) -> bool:
        """Whether it is a workspace's `apply_changes`, whose diff is not in its arguments."""
        is_marked = self.tool_name == "apply_changes" and SHOWS_CHANGES in (self.metadata or {})
        return is_marked and self.invocation.driver == Driver.HOSTED  # Any other agent sets its own metadata.

    @property
    def is_approved(self) -> bool:
        return self.status == Status.ANSWERED and self.decision == Decision.APPROVE

    @property
    def model_verdict(self) -> str:
        return str(self.screening["verdict"]) if self.screening else ""

    @property
    def is_allowed_by_model(self) -> bool:
        """Other rules answer a request as it opens, before it can have a verdict."""
        return self.via == Via.RULE and self.screening is not None

    @property
    def is_overdue(self) -> bool:
        return self.is_pending and self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def demands(self) -> Demands:
        return Demands(self.approvals_needed, tuple(self.approver_groups), self.bars_starter)

    @property
    def first_demands(self) -> Demands:
        """The demands on the agent's original arguments. No edit can lower them."""
        first = self.first_ruling
        return (
            Demands(first["approvals"], tuple(first["groups"]), first["bar_starter"]) if first else Demands()
        )

    def shorten_deadline(self, seconds: float | None, *, since: datetime) -> None:
        if seconds is not None:
            deadline = since + timedelta(seconds=seconds)
            self.expires_at = min(deadline, self.expires_at or deadline)

    @property
    def outcome(self) -> str:
        return outcome_of(self.status, self.decision, self.edited)

    @property
    def earlier_editor(self) -> str:
        """Who made the approved edit, if someone else gave the last approval, as in a quorum."""
        if self.outcome != "edited" or not self.revision:
            return ""
        editor = self.votes.filter(edit__isnull=False).values_list("name", flat=True).last()
        return editor if editor and editor != self.resolved_by_name else ""

    @property
    def decided_by(self) -> str:
        """The names that follow the outcome on a page: "Edited by ...", "Denied by ..."."""
        editor = self.earlier_editor
        return f"{editor}, last approved by {self.resolved_by_name}" if editor else self.resolved_by_name


def outcome_of(status: str, decision: str, edited: bool) -> str:
    """One word: pending, approved, edited, denied, replied, expired or cancelled."""
    if status != Status.ANSWERED:
        return status
    if decision == Decision.APPROVE:
        return "edited" if edited else "approved"
    return "denied" if decision == Decision.DENY else "replied"
