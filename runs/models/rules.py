from django.db import models
from django.urls import reverse
from django.utils import timezone
from django.utils.text import Truncator

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.invocations import Session
from runs.protocol import conditions, secrets
from runs.protocol.rules import Demands, Terms
from runs.protocol.strict_json import Json


class RuleSource(models.TextChoices):
    """The list that a rule was applied from. Applying that kind of list again may delete the rule."""

    FILE = "file"
    PRESET = "preset"


class Rule(models.Model):
    """Allows, denies or asks about matching tool calls. A `session` limits it to that conversation."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="rules", db_index=False)
    session = models.ForeignKey(Session, models.CASCADE, null=True, blank=True, related_name="rules")
    name = Name()
    effect = models.CharField(max_length=5, choices=[(each, each) for each in ("allow", "ask", "deny")])
    tool = SafeText()
    agent = SafeText(default="*")
    token = SafeText(
        help_text="A glob on the name of the agent token that started the run. Empty for any run."
    )
    when = ExactJSON(default=list)
    schema = ExactJSON(
        help_text="The tool's schema when the rule was made. It tells which values are secret."
    )
    reason = SafeText(help_text="What the agent reads when the rule denies.")

    approvals = models.PositiveSmallIntegerField(default=1)
    approvers = Name(help_text="The name of the group that alone may approve.")
    bar_starter = models.BooleanField(default=False)
    expires_in = models.FloatField(null=True, blank=True)
    spot_check = models.FloatField(
        default=0, help_text="The share of an allow rule's matches that ask anyway."
    )
    screened = models.BooleanField(default=False, help_text="It allows only what the model calls safe.")
    suspended_at = models.DateTimeField(null=True, blank=True, help_text="It allows nothing until resumed.")
    suspended_by_request = models.UUIDField(
        null=True, blank=True, help_text="The call that a person refused."
    )

    source = models.CharField(max_length=10, choices=RuleSource, blank=True, default="", db_default="")
    created_by_name = Name()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["project", "session"])]

    def __str__(self) -> str:
        return self.name or Truncator(self.sentence).chars(120)

    def get_absolute_url(self) -> str:
        return reverse("rule", args=[self.pk])

    @property
    def terms(self) -> Terms:
        return Terms(
            effect=self.effect,
            tool=self.tool,
            agent=self.agent,
            token=self.token,
            when=self.when,
            demands=Demands(self.approvals, (self.approvers,) if self.approvers else (), self.bar_starter),
            expires_in=self.expires_in,
            spot_check=self.spot_check,
            id=self.id,
            screened=self.screened,
            is_suspended=self.suspended_at is not None,
        )

    @property
    def masked_when(self) -> list[Json]:
        """The conditions, without the values that they compare secret arguments to."""
        return [
            each | {"value": secrets.mask_at(each["value"], self.schema, conditions.steps_of(each["path"]))}
            for each in self.when
        ]

    @property
    def clauses(self) -> list[str]:
        return [conditions.describe(each) for each in self.masked_when]

    @property
    def sentence(self) -> str:
        """Such as: Allow refund by support when amount is under 50."""
        verb = "Ask about" if self.effect == "ask" else self.effect.capitalize()
        parts = [verb, "any tool" if self.tool == "*" else self.tool]
        if self.agent != "*":
            parts.append(f"by {self.agent}")
        if self.token:
            parts.append("with any agent token" if self.token == "*" else f"with the token {self.token}")
        if self.session_id:
            parts.append("in this session")
        if self.when:
            parts.append(f"when {' and '.join(self.clauses)}")
        return " ".join(parts) + (", if the model calls it safe" if self.screened else "")
