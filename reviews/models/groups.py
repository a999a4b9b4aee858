"""Groups of reviewers, queues, assignments and votes."""

from fnmatch import fnmatchcase

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from runs.models import HitlRequest, Project, Via
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.masking import ANY, Column, Masked, masks
from runs.models.requests import Risk


class Group(models.Model):
    """Rules and requests refer to it by name, so it is never renamed."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="groups", db_index=False)
    name = Name()
    members = models.ManyToManyField(User, related_name="review_groups", blank=True)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_group_per_name")]

    def __str__(self) -> str:
        return self.name


class Queue(models.Model):
    """A request goes to the first queue that it fits. Times are seconds since it opened."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="queues", db_index=False)
    name = Name()
    position = models.PositiveIntegerField(default=0)
    agent = Name(default="*")
    tool = Name(default="*")
    min_risk = models.PositiveSmallIntegerField(choices=Risk, default=Risk.UNSTATED)
    group = models.ForeignKey(Group, models.RESTRICT, null=True, blank=True, related_name="queues")
    remind_after = models.FloatField(null=True, blank=True)
    escalate_after = models.FloatField(null=True, blank=True)
    escalate_to = models.ForeignKey(Group, models.RESTRICT, null=True, blank=True, related_name="escalations")
    expire_after = models.FloatField(null=True, blank=True)

    class Meta:
        ordering = ["position", "pk"]
        constraints = [models.UniqueConstraint(fields=["project", "name"], name="one_queue_per_name")]

    def __str__(self) -> str:
        return self.name

    def fits(self, hitl_request: HitlRequest, agents: list[str]) -> bool:
        return (
            hitl_request.risk >= self.min_risk
            and fnmatchcase(hitl_request.tool_name, self.tool)
            and any(fnmatchcase(agent, self.agent) for agent in agents)
        )


class Assignment(models.Model):
    """Who should answer a request. It never limits who may answer."""

    request = models.OneToOneField(HitlRequest, models.CASCADE, primary_key=True, related_name="assignment")
    queue = models.ForeignKey(Queue, models.SET_NULL, null=True, blank=True, related_name="assignments")
    group = models.ForeignKey(Group, models.SET_NULL, null=True, blank=True, related_name="assignments")
    user = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    remind_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="Cleared once due.")
    escalate_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="Cleared once due.")
    escalate_to = models.ForeignKey(
        Group,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        db_index=False,
        help_text="Cleared once due.",
    )
    reminded_at = models.DateTimeField(null=True, blank=True)
    escalated_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return str(self.user or self.group or "anyone")


_TYPED = Column(lambda masker, vote, value: masker.described(value, vote.request.schema), is_question=True)


@masks(edit=_TYPED, value=_TYPED, reason=ANY)
class Vote(Masked):
    """One reviewer's accepted answer. It counts while the request stays at its `revision`."""

    request = models.ForeignKey(HitlRequest, models.CASCADE, related_name="votes")
    user = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    name = Name()
    revision = models.PositiveIntegerField()
    decision = Name()
    edit = ExactJSON(help_text="The arguments as typed, if they were changed.")
    value = ExactJSON()
    reason = SafeText()
    scope = Name(default="once")
    via = models.CharField(max_length=10, choices=Via)
    counts = models.BooleanField(default=True, help_text="False for an edit that its author may not approve.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["pk"]

    def __str__(self) -> str:
        return f"{self.name}: {self.decision}"

    @property
    def run_id(self) -> object:
        return self.request.invocation_id
