"""Sessions, runs, and the guidance that is sent to runs."""

import uuid
from collections.abc import Sequence

from django.contrib.auth.models import User
from django.db import models
from django.urls import reverse
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.masking import ANY, Column, Masked, masks
from runs.protocol.guidance import for_model


class Driver(models.TextChoices):
    HOSTED = "hosted"
    AGUI = "agui", "AG-UI"
    EXTERNAL = "external"
    IMPORTED = "imported"
    TRACED = "traced"


class State(models.TextChoices):
    QUEUED = "queued"
    RUNNING = "running"
    SUSPENDED = "suspended", "Waiting"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    ABORTED = "aborted"


# Sayso only reads the record of these runs. It cannot act on them, and reports nothing about them.
RECORDED = (Driver.IMPORTED, Driver.TRACED)

ENDED = (State.COMPLETED, State.FAILED, State.ABORTED)
WORKING = (State.QUEUED, State.RUNNING)
UNFINISHED = (State.QUEUED, State.RUNNING, State.SUSPENDED, State.PAUSED)
# Starts the `source_digest` of a fork that holds one turn of an eval's candidate, for raters to compare.
EVAL_CANDIDATE = "eval:"


class Session(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="sessions")
    key = Name(help_text="What an outside system calls this conversation, such as an AG-UI thread.")
    kept_secrets = ExactJSON(editable=False, help_text="Those of deleted runs that its other runs repeat.")
    token_name = Name(help_text="The name of the agent token that opened it. Empty if a person did.")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "key", "token_name"],
                condition=~models.Q(key=""),
                name="one_session_per_key",
            )
        ]

    def __str__(self) -> str:
        return str(self.id)


@masks(
    input=ANY,
    output=ANY,
    error=ANY,
    vars=ANY,
    metadata=ANY,
    title=Column(lambda masker, run, title: masker.cut_text(title)),
)
class Invocation(Masked):
    """One execution of an agent. Pages call it a run. Change it only under `actions.locks.lock`."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.CASCADE, related_name="invocations", db_index=False)
    session = models.ForeignKey(Session, models.CASCADE, related_name="invocations")
    agent = Name()
    driver = models.CharField(max_length=10, choices=Driver)
    state = models.CharField(max_length=10, choices=State)
    model = Name()

    input = ExactJSON()
    output = ExactJSON()
    error = ExactJSON()
    title = Name(help_text="The start of the input, for lists.")
    vars = ExactJSON(default=dict)
    metadata = ExactJSON(default=dict)
    tools = ExactJSON(help_text="Tool definitions in OpenAI's form, for runs that record no model calls.")
    usage = ExactJSON(default=dict, help_text="Totals: input_tokens, output_tokens and, if known, cost.")
    steps = models.PositiveIntegerField(default=0, help_text="The replies of a hosted run's model.")
    worked_seconds = models.FloatField(default=0, help_text="A hosted run's time in workers.")
    driver_state = ExactJSON(default=dict, help_text="What the driver keeps between attempts.")

    parent = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="children")
    root = models.ForeignKey("self", models.CASCADE, null=True, blank=True, related_name="descendants")
    parent_block_id = Name(help_text="The parent's block under which this run's blocks nest.")
    forked_from = models.ForeignKey("self", models.SET_NULL, null=True, blank=True, related_name="forks")
    task_key = Name(help_text="Shared by trials of one task.")
    source_digest = Name(help_text="Identifies an imported record, so that it is imported once.")
    is_sample = models.BooleanField(default=False)

    seq = models.PositiveBigIntegerField(default=0, help_text="The number of the last event.")
    version = models.PositiveIntegerField(default=0, help_text="Rises with each change that is no event.")
    attempt = models.PositiveIntegerField(default=0, help_text="Writes from any other attempt fail.")
    lease_until = models.DateTimeField(null=True, blank=True)
    lapses = models.PositiveSmallIntegerField(default=0, help_text="Leases that lapsed in a row.")
    woken = models.BooleanField(default=False, help_text="News came while it ran: look before suspending.")
    pause_requested = models.BooleanField(default=False)

    started_by = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    started_by_name = Name()
    token_name = Name(help_text="The name of the agent token that started it. Empty if a person did.")
    created_at = models.DateTimeField(default=timezone.now)
    queued_at = models.DateTimeField(null=True, blank=True, help_text="When the last wake-up was sent.")
    active_at = models.DateTimeField(default=timezone.now, help_text="The last sign of life.")
    silent_since = models.DateTimeField(
        null=True, blank=True, help_text="Set while an external run gives no sign of life."
    )
    ended_at = models.DateTimeField(null=True, blank=True)

    has_working_members = False  # Set by `note_working_members`, for pages.

    class Meta:
        indexes = [
            models.Index(fields=["project", "-created_at", "-id"]),
            models.Index(fields=["project", "agent", "-created_at", "-id"]),
            models.Index(fields=["project", "state", "-created_at", "-id"]),
            models.Index(fields=["project", "token_name", "-created_at", "-id"]),
            models.Index(fields=["state", "driver"]),
            models.Index(fields=["project", "task_key"]),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["project", "source_digest"],
                condition=~models.Q(source_digest=""),
                name="imported_once",
            )
        ]

    def __str__(self) -> str:
        return f"{self.agent} {str(self.id)[:8]}"

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.id])

    @property
    def run_id(self) -> object:
        return self.id

    @property
    def tree_id(self) -> uuid.UUID:
        return self.root_id or self.id

    @property
    def chain(self) -> list[str]:
        """The agents that led to this run, from the root to its own."""
        return [*(self.parent.chain if self.parent else []), self.agent]

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def shown_state(self) -> State:
        """A run that waits for its sub-agents is stored as suspended, but to a reader it is running."""
        is_delegating = self.state == State.SUSPENDED and self.has_working_members
        return State.RUNNING if is_delegating else State(self.state)

    @property
    def is_eval_candidate(self) -> bool:
        return self.source_digest.startswith(EVAL_CANDIDATE)

    @property
    def is_silent(self) -> bool:
        return self.state == State.RUNNING and self.silent_since is not None

    @property
    def runs_in_worker(self) -> bool:
        return self.driver in (Driver.HOSTED, Driver.AGUI)


def with_working_members(project_id: int) -> set[uuid.UUID]:
    """The runs that have a queued or running sub-agent, at any depth."""
    found: set[uuid.UUID] = set()
    level = Invocation.objects.filter(project_id=project_id, state__in=WORKING)
    while parents := {parent for parent in level.values_list("parent_id", flat=True) if parent} - found:
        found |= parents
        level = Invocation.objects.filter(pk__in=parents)
    return found


def note_working_members(runs: Sequence[Invocation]) -> None:
    """Call it before showing the `shown_state` of runs of one project."""
    if suspended := [run for run in runs if run.state == State.SUSPENDED]:
        working = with_working_members(suspended[0].project_id)
        for run in suspended:
            run.has_working_members = run.pk in working


@masks(text=ANY)
class Guidance(Masked):
    """Text that a person, or a program with an agent token, sent to a running agent."""

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="guidance")
    text = SafeText()
    author = Name()
    is_from_token = models.BooleanField(default=False, help_text="If so, `author` names an agent token.")
    created_at = models.DateTimeField(default=timezone.now)
    delivered_at = models.DateTimeField(null=True, blank=True)
    # Set on one of a message's copies, from which sub-agents that start later get theirs.
    sent_to = models.ForeignKey(Invocation, models.SET_NULL, null=True, blank=True, related_name="+")
    audience = Name(help_text="The name of the agents under `sent_to` that are meant, or * for all.")

    class Meta:
        verbose_name_plural = "guidance"

    def __str__(self) -> str:
        return self.text[:60]

    @property
    def block_id(self) -> str:
        return f"guidance-{self.pk}"

    @property
    def as_message(self) -> dict[str, str]:
        return {"role": "user", "content": for_model(self.text, self.author if self.is_from_token else "")}
