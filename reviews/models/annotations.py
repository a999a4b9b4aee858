"""Labels and ratings of runs and steps, and comparisons of two runs."""

from django.db import models
from django.utils import timezone

from reviews.models.batches import Batch, Unit
from runs.models import Invocation, Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.masking import ANY, MESSAGE, Column, Masked, masks
from runs.protocol.masker import Masker
from runs.protocol.strict_json import Json

SETTLED = ""  # In place of a rater's name: an admin's ruling, which outranks the raters.


class Label(models.TextChoices):
    GOOD = "good"
    NEUTRAL = "neutral"
    BAD = "bad"


@masks(scores=ANY, batch_scores=ANY, note=ANY, correction=MESSAGE)
class Annotation(Masked):
    """One rater's view of one step, or with no `message_index` of the whole run.

    Raters are stored by name, so that labels outlive accounts and can move to another home.
    """

    CONTENT = ("label", "first_mistake", "rating", "scores", "note", "correction")

    project = models.ForeignKey(Project, models.CASCADE, related_name="annotations", db_index=False)
    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="annotations")
    message_index = models.PositiveIntegerField(null=True, blank=True)
    rater = Name()
    author = Name(help_text="Who last changed it: the rater, or the admin who settled it.")
    label = models.CharField(max_length=10, choices=Label, blank=True)
    first_mistake = models.BooleanField(default=False)
    rating = models.FloatField(null=True, blank=True)
    rated_messages = models.PositiveIntegerField(
        null=True, blank=True, help_text="How many messages the run had when it was rated. Null if unknown."
    )
    scores = ExactJSON(default=dict, help_text="The latest answer to each question, by its name.")
    batch_scores = ExactJSON(default=dict, help_text="The answers to each batch's rubric, by `Batch.key`.")
    note = SafeText()
    correction = ExactJSON(help_text="The assistant message that should have stood there.")
    label_before_correction = models.CharField(  # noqa: DJ001  Blank is a value here: no label.
        max_length=10,
        choices=Label,
        null=True,
        blank=True,
        help_text="Set while only the correction makes the step bad. Removing it restores this.",
    )
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [models.Index(fields=["project", "-id"]), models.Index(fields=["project", "rater", "-id"])]
        constraints = [
            models.UniqueConstraint(fields=["invocation", "rater", "message_index"], name="one_per_step"),
            models.UniqueConstraint(
                fields=["invocation", "rater"], condition=models.Q(message_index=None), name="one_per_run"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.author} on {self.invocation_id}"

    @property
    def is_settled(self) -> bool:
        return self.rater == SETTLED

    def answers_to(self, batch: Batch) -> Json:
        return self.batch_scores.get(str(batch.key), {})

    @property
    def has_content(self) -> bool:
        """False once all of it has been undone."""
        return bool(self.label or self.scores or self.note or self.correction) or self.rating is not None


def _mask_fields(masker: Masker, change: "AnnotationChange", fields: Json) -> Json:
    return {
        name: (masker.message if name == "correction" else masker.value)(value)
        for name, value in fields.items()
    }


@masks(changed=Column(_mask_fields), before=Column(_mask_fields))
class AnnotationChange(Masked):
    """The fields that one save changed, with their new values."""

    annotation = models.ForeignKey(Annotation, models.CASCADE, related_name="history")
    author = Name()
    changed = ExactJSON(default=dict)
    save_key = Name(help_text="The page's name for the save, by which it is retried or undone.")
    before = ExactJSON(help_text="With a `save_key`: the values that undoing it restores.")
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.author}: {', '.join(self.changed)}"

    @property
    def run_id(self) -> object:
        return self.annotation.invocation_id


class Preference(models.TextChoices):
    A = "a"
    B = "b"
    TIE = "tie"
    BOTH_BAD = "both_bad"


class Comparison(models.Model):
    """One rater's choice between two runs. `a` is the older, whichever side it was shown on."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="comparisons")
    a = models.ForeignKey(Invocation, models.CASCADE, related_name="compared_as_a", db_index=False)
    b = models.ForeignKey(Invocation, models.CASCADE, related_name="compared_as_b")
    unit = models.CharField(max_length=4, choices=Unit)
    rater = Name()
    author = Name()
    choice = models.CharField(max_length=10, choices=Preference)
    history = ExactJSON(default=list, help_text="Each choice made, with its author and time.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["a", "b", "unit", "rater"], name="one_per_pair")]

    def __str__(self) -> str:
        return f"{self.author}: {self.choice}"
