"""OpenTelemetry spans, kept beside their run so that a late span can take its place in it."""

from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name
from runs.models.invocations import Invocation
from runs.models.masking import ANY, Masked, masks


@masks(origin=ANY, layout=ANY)
class Trace(Masked):
    """Each token name has its own traces, so one agent cannot add spans to another's."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="traces", db_index=False)
    token_name = Name(help_text="The name of the agent token that sent it. Empty if a person did.")
    trace_id = models.CharField(max_length=32)
    invocation = models.OneToOneField(Invocation, models.CASCADE, null=True, blank=True, related_name="trace")
    started_by = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    started_by_name = Name()
    origin = ExactJSON(help_text="The file that it was imported from, if any.")

    steps = models.PositiveIntegerField(default=0, help_text="How many model and tool spans it has.")
    other_spans = models.PositiveIntegerField(default=0)
    builds = models.PositiveIntegerField(
        default=0, help_text="How often its run has been brought up to date."
    )
    layout = ExactJSON(
        default=dict, help_text="By run key and span id: the index of the span's turn, if any."
    )
    received_at = models.DateTimeField(default=timezone.now, help_text="When its last new span came.")
    due_at = models.DateTimeField(null=True, blank=True, help_text="When to build, end or discard it.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "trace_id", "token_name"], name="one_trace")
        ]
        indexes = [models.Index(fields=["due_at"])]

    def __str__(self) -> str:
        return self.trace_id


@masks(data=ANY)
class TraceSpan(Masked):
    """`data` holds the fields of `runs.importers.traces.spans.Span`."""

    trace = models.ForeignKey(Trace, models.CASCADE, related_name="spans", db_index=False)
    span_id = models.CharField(max_length=16)
    data = ExactJSON(default=dict)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "span_id"], name="one_span_per_id")]

    def __str__(self) -> str:
        return self.span_id

    @property
    def run_id(self) -> object:
        return self.trace.invocation_id


@masks(value=ANY)
class TracePart(Masked):
    """A message or a list of tools, stored once however many of a trace's spans repeat it."""

    trace = models.ForeignKey(Trace, models.CASCADE, related_name="parts", db_index=False)
    number = models.PositiveIntegerField()
    digest = models.CharField(max_length=32)
    value = ExactJSON()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["trace", "number"], name="one_part_per_number")]

    def __str__(self) -> str:
        return self.digest

    @property
    def run_id(self) -> object:
        return self.trace.invocation_id
