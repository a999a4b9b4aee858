"""A project's screening policy, and the requests that wait for its model."""

import hashlib

from django.db import models
from django.utils import timezone

from runs.models import HitlRequest, Project
from runs.models.fields import Name, SafeText
from runs.models.masking import ANY, Masked, masks
from runs.protocol import strict_json


class Screening(models.Model):
    """Screening is on in a project that has this row."""

    project = models.OneToOneField(Project, models.CASCADE, primary_key=True, related_name="screening")
    model = Name()
    policy = SafeText()
    base_url = SafeText(help_text="Empty for the site's own model server.")
    sealed_key = SafeText(help_text="The API key for `base_url`, encrypted.")
    changed_by_name = Name()
    changed_at = models.DateTimeField(default=timezone.now)
    backtest_digest = Name(help_text="The `digest` that the backtest's cases belong to.")
    backtest_started_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"screening by {self.model}"

    @property
    def digest(self) -> str:
        """Changes with anything that could change a verdict."""
        return hashlib.sha256(
            strict_json.dumps([self.model, self.base_url, self.policy]).encode()
        ).hexdigest()

    @property
    def has_current_backtest(self) -> bool:
        return self.backtest_digest == self.digest


class ScreeningJob(models.Model):
    """A new request that has no verdict yet. The row is deleted when the verdict is stored."""

    # With a constraint, turning screening off would fail a request that opens at the same moment.
    screening = models.ForeignKey(Screening, models.CASCADE, related_name="jobs", db_constraint=False)
    request = models.OneToOneField(HitlRequest, models.CASCADE, related_name="screening_job")
    due_at = models.DateTimeField(default=timezone.now, db_index=True, help_text="Or when its lease ends.")
    attempts = models.PositiveSmallIntegerField(default=0)
    deferred_until = models.DateTimeField(
        null=True, blank=True, help_text="A rule may yet allow it, so the inbox does not open it by itself."
    )

    def __str__(self) -> str:
        return f"screening of {self.request_id}"


@masks(reason=ANY)
class BacktestCase(Masked):
    """A call that people decided, and what the model says about it. It is finished once `due_at` is None."""

    screening = models.ForeignKey(Screening, models.CASCADE, related_name="cases")
    request = models.OneToOneField(HitlRequest, models.CASCADE, related_name="backtest_case")
    due_at = models.DateTimeField(null=True, default=timezone.now, db_index=True)
    attempts = models.PositiveSmallIntegerField(default=0)
    verdict = Name(help_text="Empty if the model gave no usable reply.")
    reason = SafeText()

    def __str__(self) -> str:
        return f"backtest of {self.request_id}"

    @property
    def run_id(self) -> object:
        return self.request.invocation_id
