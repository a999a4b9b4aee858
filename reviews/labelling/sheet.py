"""A conversation as the annotation pages show it: each assistant turn with the results of its calls."""

from dataclasses import dataclass, field
from typing import Any

from django.urls import reverse

from reviews.labelling import chat
from reviews.labelling.transcripts import Step, Transcript
from reviews.models.annotations import Annotation
from runs.models import HitlRequest
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call
from runs.text import unmarked

SHOWN_CHARACTERS = 4_000


@dataclass
class ShownCall:
    id: str
    name: str
    arguments: Any
    schema: Json | None
    decision: HitlRequest | None = None
    result: "Entry | None" = None

    @property
    def summary(self) -> str:
        return summarize_call(self.name, self.arguments)

    @property
    def edit(self) -> Any:
        return self.decision.arguments if self.decision and self.decision.edited else None


@dataclass
class Entry:
    role: str
    text: str
    calls: list[ShownCall]
    reasoning: str = ""
    full_text_url: str = ""  # Where the whole text is, if it was cut.
    step: Step | None = None
    number: int = 0
    outcome: str = ""  # What exports make of the step.
    own: Annotation | None = None
    others: list[Annotation] = field(default_factory=list)
    schemas: dict[str, Json] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return ", ".join(call.name for call in self.calls) or unmarked(self.text[:200])[:80] or "Nothing"

    @property
    def is_disputed(self) -> bool:
        return len({each.label for each in self.others if each.label}) > 1

    @property
    def correction(self) -> "Entry | None":
        return entry_of(self.own.correction, self.schemas) if self.own and self.own.correction else None

    @property
    def others_corrections(self) -> list[tuple[str, "Entry"]]:
        return [
            (each.rater, entry_of(each.correction, self.schemas)) for each in self.others if each.correction
        ]


def entry_of(message: Json, schemas: dict[str, Json], full_text_url: str = "") -> Entry:
    calls = []
    for call in chat.calls_in(message):
        schema = schemas.get(call.name) or None
        arguments = call.raw_arguments if call.arguments is None else call.arguments
        calls.append(ShownCall(call.id, call.name, arguments, schema))
    entry = Entry(message["role"], chat.message_text(message), calls, schemas=schemas)
    entry.reasoning = str(message.get("reasoning_content") or "")
    if full_text_url and len(entry.text) > SHOWN_CHARACTERS:
        entry.text, entry.full_text_url = entry.text[:SHOWN_CHARACTERS], full_text_url
    return entry


def entries_of(transcript: Transcript, start: int = 0, stop: int | None = None) -> list[Entry]:
    numbers = {index: number for number, index in enumerate(transcript.steps, 1)}
    entries: list[Entry] = []
    waiting: list[ShownCall] = []
    for message in transcript.messages[start:stop]:
        step = transcript.steps.get(message.index)
        full_text_url = reverse("annotate_message", args=[transcript.run.id, message.index])
        body = step.body if step else message.body
        if step and step.decisions and not step.calls:  # Its text holds the calls that were decided on.
            body = body | {"tool_calls": [call.as_json() for call in step.asked_calls]}
        entry = entry_of(body, transcript.schemas(step) if chat.calls_in(body) or step else {}, full_text_url)
        result_id = message.body.get("tool_call_id")
        if answered := next((call for call in waiting if call.id == result_id and not call.result), None):
            answered.result = entry
            continue
        if step:
            entry.step, entry.number = step, numbers[step.index]
            for position, hitl_request in step.decisions.items():
                entry.calls[position].decision = hitl_request
        waiting = entry.calls or waiting
        entries.append(entry)
    return entries
