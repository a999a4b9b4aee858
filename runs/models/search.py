"""What search and filters read. All of it is derived from runs, by `runs.search.index`."""

from django.db import models

from runs.models.access import Project
from runs.models.fields import Name, SafeText
from runs.models.invocations import Invocation
from runs.models.masking import ANY, Masked, masks


@masks(text=ANY)
class Passage(Masked):
    """Text from one part of a run, under a full-text index. Long text is several passages."""

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="passages", db_index=False)
    key = Name(max_length=220, help_text="The part that it was taken from.")
    block_id = Name()
    caption = Name()
    text = SafeText()

    class Meta:
        indexes = [models.Index(fields=["invocation", "key"])]


class Facet(models.Model):
    """A tool that a run called, or one value of its metadata."""

    TOOL = ""  # The name under which tools are listed; no metadata key is blank.

    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="facets", db_index=False)
    name = Name()
    value = Name()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["invocation", "name", "value"], name="one_facet")]
        indexes = [models.Index(fields=["project", "name", "value"])]


class IndexProgress(models.Model):
    """How much of a run is indexed."""

    invocation = models.OneToOneField(Invocation, models.CASCADE, primary_key=True, related_name="indexed")
    seq = models.PositiveBigIntegerField(default=0)
    version = models.IntegerField(default=-1)
    messages = models.PositiveIntegerField(default=0)
    secrets = models.IntegerField(default=0, help_text="How many of its session's secrets were known.")
    active_at = models.DateTimeField(null=True, help_text="The run's, when it was last indexed in full.")
    is_due = models.BooleanField(default=False, db_index=True, help_text="The run has ended since.")
