"""Annotation work: a batch holds items, and a task is one rater's work on one item."""

import uuid

from django.db import models
from django.urls import reverse
from django.utils import timezone

from runs.models import Invocation, Project
from runs.models.fields import ExactJSON, Name, SafeText


class Unit(models.TextChoices):
    RUN = "run"
    TURN = "turn"  # The first turns in which the two runs differ.


class Kind(models.TextChoices):
    RUNS = "runs", "Label runs and their steps"
    CORRECTIONS = "corrections", "Correct turns that reviewers denied or replied to"
    RUN_PAIRS = "run_pairs", "Compare whole runs"
    TURN_PAIRS = "turn_pairs", "Compare the first turns that differ"


PAIR_UNITS: dict[str, str] = {Kind.RUN_PAIRS: Unit.RUN, Kind.TURN_PAIRS: Unit.TURN}


class Batch(models.Model):
    project = models.ForeignKey(Project, models.CASCADE, related_name="batches")
    key = models.UUIDField(default=uuid.uuid4, help_text="Names its rubric's answers, also in other homes.")
    name = Name()
    kind = models.CharField(max_length=12, choices=Kind)
    guidelines = SafeText()
    rubric = ExactJSON(default=list)
    raters = models.PositiveSmallIntegerField(default=1, help_text="How many people rate each item.")
    filters = ExactJSON(default=dict, help_text="The run list's filters that chose its runs.")
    created_by = Name()
    created_at = models.DateTimeField(default=timezone.now)
    closed_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "batches"

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("batch", args=[self.pk])

    @property
    def unit(self) -> str | None:
        return PAIR_UNITS.get(self.kind)

    @property
    def export_format(self) -> str:
        """The export format for this kind of work. Only `reward` takes runs that diverge before a turn."""
        formats: dict[str, str] = {Kind.RUNS: "sft", Kind.RUN_PAIRS: "reward"}
        return formats.get(self.kind, "dpo")


class BatchItem(models.Model):
    batch = models.ForeignKey(Batch, models.CASCADE, related_name="items")
    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="batch_items")
    other = models.ForeignKey(Invocation, models.CASCADE, null=True, blank=True, related_name="+")
    is_gold = models.BooleanField(default=False, help_text="Every rater gets it, and is scored on it.")

    def __str__(self) -> str:
        return f"item {self.pk}"

    @property
    def project(self) -> Project:
        return self.batch.project


class Progress(models.TextChoices):
    LEASED = "leased"
    DONE = "done"
    SKIPPED = "skipped"


class BatchTask(models.Model):
    item = models.ForeignKey(BatchItem, models.CASCADE, related_name="tasks", db_index=False)
    rater = Name(db_index=True)
    state = models.CharField(max_length=10, choices=Progress, default=Progress.LEASED)
    lease_until = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["item", "rater"], name="one_task_per_rater")]

    def __str__(self) -> str:
        return f"{self.rater}: {self.state}"

    def get_absolute_url(self) -> str:
        return reverse("annotate_task", args=[self.pk])

    @property
    def project(self) -> Project:
        return self.item.project
