"""Models' inputs and replies. Resuming and training read these, never blocks."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import or_
from uuid import UUID

from django.db import models
from django.urls import reverse
from django.utils import timezone

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.invocations import Invocation
from runs.models.masking import ANY, MESSAGE, Column, Masked, masks, unmasked
from runs.protocol.masker import Masker
from runs.protocol.strict_json import Json

_BODIES_AT_A_TIME = 500


@masks(body=MESSAGE)
class Message(Masked):
    """One message in OpenAI's chat form. It is never rewritten: blocks and passages may refer to its text.

    Only a late span replaces one, together with its blocks and passages (`runs.importers.traces.writing`).
    """

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="messages", db_index=False)
    index = models.PositiveIntegerField()
    role = Name()
    body = ExactJSON(default=dict)
    block_id = Name(help_text="Where the run's page shows it, if known.")
    is_context = models.BooleanField(
        default=False, help_text="Copied or given as an example, so not something this run's model did."
    )
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["invocation", "index"], name="one_message_per_index")]

    def __str__(self) -> str:
        return f"{self.index}: {self.role}"


@unmasked()
def stored_bodies(wanted: Iterable[tuple[UUID, int]]) -> dict[tuple[UUID, int], Json]:
    """The unmasked bodies of messages, by run and index. Put what is taken from them in a masked column."""
    keys, bodies = sorted(set(wanted)), {}
    for start in range(0, len(keys), _BODIES_AT_A_TIME):
        by_run = defaultdict(list)
        for run_id, index in keys[start : start + _BODIES_AT_A_TIME]:
            by_run[run_id].append(index)
        named = (models.Q(invocation=run_id, index__in=own) for run_id, own in by_run.items())
        rows = Message.objects.filter(reduce(or_, named)).values_list("invocation", "index", "body")
        bodies.update({(run_id, index): body for run_id, index, body in rows})
    return bodies


@masks(system=ANY)
class Prompt(Masked):
    """A system prompt with its tools, stored once per distinct value."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="prompts", db_index=False)
    digest = models.CharField(max_length=64)
    system = ExactJSON(default=str)
    tools = ExactJSON(default=list)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["project", "digest"], name="one_prompt_per_value")]

    def __str__(self) -> str:
        return self.digest[:12]


def _mask_context(masker: Masker, call: "ModelCall", context: list[Json]) -> list[Json]:
    return [
        item | {"message": masker.message(item["message"])} if "message" in item else item for item in context
    ]


@masks(context=Column(_mask_context), error=ANY)
class ModelCall(Masked):
    """One call to a model, with exactly what it was given.

    `context` lists the messages after the system prompt. Each item is a span of stored messages,
    `{"invocation": id, "start": 0, "stop": 4}`, or one that only the model saw, `{"message": {...}}`.
    """

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="model_calls")
    step = models.PositiveIntegerField(help_text="Counts from 1.")
    model = Name()
    prompt = models.ForeignKey(Prompt, models.RESTRICT, related_name="calls")
    context = ExactJSON(default=list)
    reply = models.OneToOneField(Message, models.CASCADE, null=True, blank=True, related_name="model_call")
    finish_reason = Name()
    error = SafeText()
    input_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    output_tokens = models.PositiveBigIntegerField(null=True, blank=True)
    cost = models.FloatField(null=True, blank=True, help_text="In US dollars; blank when unknown.")
    started_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return f"step {self.step} of {self.invocation_id}"

    def get_absolute_url(self) -> str:
        return reverse("run_step", args=[self.invocation_id, self.pk])

    def messages_given(self) -> list[Json]:
        given = [{"role": "system", "content": self.prompt.system}] if self.prompt.system else []
        for item in self.context:
            if "message" in item:
                given.append(item["message"])
            else:
                span = Message.objects.filter(
                    invocation_id=item["invocation"], index__gte=item["start"], index__lt=item["stop"]
                )
                given.extend(message.body for message in span.order_by("index").only("invocation", "body"))
        return given


@masks(text=ANY)
class Summary(Masked):
    """Replaces a conversation's older messages, in this run and its session's later ones."""

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="summaries")
    through = models.PositiveBigIntegerField(help_text="The id of the last message that it covers.")
    text = SafeText()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        verbose_name_plural = "summaries"

    def __str__(self) -> str:
        return self.text[:60]

    @property
    def as_message(self) -> Json:
        return {"role": "user", "content": f"Summary of the earlier conversation:\n{self.text}"}
