"""Evals: past decisions, replayed on another model or prompt."""

from django.db import models
from django.urls import reverse
from django.utils import timezone

from reviews.models.batches import Batch
from reviews.models.snapshots import Snapshot
from runs.models import Invocation, Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.masking import ANY, MESSAGE, Masked, masks


class Outcome(models.TextChoices):
    """Worst first. A case has the worst outcome of its trials."""

    REPEATED = "repeated"
    FAILED = "failed"
    CHANGED = "changed"
    FIXED = "fixed"
    KEPT = "kept"


class EvalState(models.TextChoices):
    PREPARING = "preparing"  # Its cases are being stored, and nothing lists it yet.
    RUNNING = "running"
    STOPPED = "stopped"
    DONE = "done"


class Eval(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="evals")
    model = Name()
    base_url = SafeText(help_text="Empty for the site's own model server.")
    sealed_key = models.TextField(blank=True, editable=False)
    instructions = SafeText(help_text="Empty if each case keeps its own.")
    temperature = models.FloatField(null=True, blank=True)
    trials = models.PositiveSmallIntegerField(default=1)
    concurrency = models.PositiveSmallIntegerField(default=4)
    filters = ExactJSON(default=dict, help_text="An export's options, with those of the snapshot.")
    snapshot = Name()
    split = Name()
    digest = Name(help_text="Of its settings, so that the command can continue it.")
    selection = ExactJSON(default=dict, help_text="The cases as they were counted, and what was left out.")

    state = models.CharField(max_length=10, choices=EvalState, default=EvalState.PREPARING)
    error = SafeText(help_text="Why it stopped.")
    in_worker = models.BooleanField(default=True, help_text="False if `sayso eval` runs it.")
    attempt = models.PositiveIntegerField(default=0, help_text="Only the latest may start model calls.")
    lease_until = models.DateTimeField(default=timezone.now)
    batch = models.ForeignKey(Batch, models.SET_NULL, null=True, blank=True, related_name="+")
    created_by = Name()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["state", "lease_until"])]

    def __str__(self) -> str:
        return f"Eval {self.pk}"

    def get_absolute_url(self) -> str:
        return reverse("eval", args=[self.pk])

    @property
    def is_interrupted(self) -> bool:
        """Its command died. No worker takes over, since only the command had its API key."""
        return self.state == EvalState.RUNNING and not self.in_worker and self.lease_until < timezone.now()

    @property
    def is_running(self) -> bool:
        return self.state == EvalState.RUNNING and not self.is_interrupted


@masks(judged=ANY, snapshot_row=ANY)
class EvalCase(Masked):
    """One judged turn. Its prompt is not copied: it is read from the run, or else from `snapshot_row`."""

    evaluation = models.ForeignKey(Eval, models.CASCADE, related_name="cases", db_index=False)
    key = Name(help_text="The same in every eval that has this case.")
    invocation = models.ForeignKey(Invocation, models.CASCADE, null=True, blank=True, related_name="+")
    message_index = models.PositiveIntegerField(null=True, blank=True)
    snapshot = models.ForeignKey(Snapshot, models.CASCADE, null=True, blank=True, related_name="+")
    snapshot_row = ExactJSON(help_text="Set if the run is gone, or is no longer judged as in the snapshot.")
    judged = ExactJSON(default=dict, help_text="For pages: the turn, its label, and what its judges said.")
    outcome = models.CharField(max_length=10, choices=Outcome, blank=True, help_text="Once all trials ended.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["evaluation", "key"], name="one_case_per_turn")]

    def __str__(self) -> str:
        return self.key

    def get_absolute_url(self) -> str:
        return reverse("eval_case", args=[self.pk])

    @property
    def project(self) -> Project:
        return self.evaluation.project


@masks(reply=MESSAGE, error=ANY)
class EvalTrial(Masked):
    case = models.ForeignKey(EvalCase, models.CASCADE, related_name="trials", db_index=False)
    number = models.PositiveSmallIntegerField()
    outcome = models.CharField(max_length=10, choices=Outcome)
    reply = ExactJSON(help_text="The candidate's turn, masked.")
    error = SafeText()
    input_tokens = models.PositiveBigIntegerField(default=0)
    output_tokens = models.PositiveBigIntegerField(default=0)
    cost = models.FloatField(null=True, blank=True, help_text="In US dollars; blank when unknown.")

    class Meta:
        ordering = ["number"]
        constraints = [models.UniqueConstraint(fields=["case", "number"], name="one_trial_per_number")]

    def __str__(self) -> str:
        return f"trial {self.number}"

    @property
    def run_id(self) -> object:
        return self.case.invocation_id
