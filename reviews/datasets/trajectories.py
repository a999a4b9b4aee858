"""Whole runs as records. `reviews.datasets.trajectory_import` reads them back."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db.models import prefetch_related_objects
from pydantic import BaseModel

from reviews.datasets import record as shapes
from reviews.datasets.options import Options
from reviews.datasets.redaction import Redactor
from reviews.datasets.selection import JudgedRun, grouped, load_judged
from reviews.labelling import chat
from reviews.models.annotations import Annotation
from runs.models import Block, Guidance, HitlRequest, Invocation
from runs.models.blocks import with_data
from runs.protocol import state_keys, strict_json
from runs.protocol.secrets import mask
from runs.protocol.strict_json import Json

# The columns that hold what agents and people wrote, as opposed to names, ids and times.
_FREE_TEXT = {"title", "input", "output", "error", "vars", "metadata", "tools", "system", "data", "text"}
_FREE_TEXT |= {"reason", "result", "note", "scores", "batch_scores"}


def records(runs: list[Invocation], options: Options) -> Iterator[tuple[Invocation, Json]]:
    in_order = Block.objects.filter(invocation__in=runs).order_by("first_seq")
    blocks = grouped(with_data(in_order), "invocation_id")
    guidance = grouped(Guidance.objects.filter(invocation__in=runs).order_by("pk"), "invocation_id")
    judged_runs = load_judged(runs)
    prefetch_related_objects([each for judged in judged_runs for each in judged.annotations], "history")
    for judged in judged_runs:
        run, transcript = judged.run, judged.transcript
        called = [call.name for body in transcript.own for call in chat.calls_in(body)]
        if options.tool in (None, *called, *(hitl_request.tool_name for hitl_request in transcript.requests)):
            yield run, _Recorder(judged, blocks[run.id], options).record(guidance[run.id])


class _Recorder:
    def __init__(self, judged: JudgedRun, blocks: list[Block], options: Options) -> None:
        self.judged, self.transcript, self.blocks = judged, judged.transcript, blocks
        self.clean = Redactor([judged], options.redact)
        self.as_exported = judged.run.driver_state.get(state_keys.AS_EXPORTED, {})
        self.indexes: dict[Any, int] = {message.pk: message.index for message in self.transcript.messages}
        self.history: list[Json] = []
        self.prompts: list[Json] = []
        self.positions: dict[str, int] = {}

    def record(self, guidance: list[Guidance]) -> Json:
        judged, transcript = self.judged, self.transcript
        calls = [
            self._columns(
                shapes.ModelCallRecord,
                call,
                prompt=self._position(self._columns(shapes.PromptRecord, call.prompt), self.prompts),
                given=[part for item in call.context for part in self._context_parts(item)],
                reply_index=self.indexes.get(call.reply_id),
            )
            for call in transcript.model_calls
        ]
        comparisons = [self._columns(shapes.ComparisonRecord, each) for each in judged.comparisons]
        comparisons += self.as_exported.get("comparisons", [])
        return {
            "format": shapes.MARK,
            "id": str(judged.run.id),
            "run": self._columns(shapes.RunRecord, judged.run) | self.as_exported.get("run", {}),
            "messages": [
                self._columns(shapes.MessageRecord, each, body=self.clean.message(each.body))
                for each in transcript.messages
            ],
            "history": self.history,
            "prompts": self.prompts,
            "model_calls": calls,
            "blocks": [self._block(each) for each in self.blocks],
            "guidance": [self._columns(shapes.GuidanceRecord, each) for each in guidance],
            "requests": [self._request(each) for each in transcript.requests],
            "annotations": [self._annotation(each) for each in judged.annotations],
            "comparisons": sorted(comparisons, key=lambda each: (each["a_id"], each["unit"], each["rater"])),
        }

    def _columns(self, shape: type[BaseModel], row: Any, **given: Any) -> Json:
        def column(name: str) -> Any:
            value = getattr(row, name)
            if isinstance(value, datetime | UUID):
                return value.isoformat() if isinstance(value, datetime) else str(value)
            if name == "title":  # The start of the input, which may end inside a secret.
                value = self.clean.masker.cut_text(value)
            return self.clean.value(value) if name in _FREE_TEXT else value

        names = [field.alias or name for name, field in shape.model_fields.items()]
        return {name: given[name] if name in given else column(name) for name in names}

    def _position(self, value: Json, pool: list[Json]) -> int:
        position = self.positions.setdefault(strict_json.dumps(value), len(pool))
        if position == len(pool):
            pool.append(value)
        return position

    def _context_parts(self, item: Json) -> list[Any]:
        """Other runs' messages are copied in, so that a record is whole whatever the filters left out."""
        if str(item.get("invocation")) == str(self.judged.run.id):
            return [{"start": item["start"], "stop": item["stop"]}]
        messages = [item["message"]] if "message" in item else self.transcript.span(item)
        return [self._position(self.clean.message(message), self.history) for message in messages]

    def _block(self, block: Block) -> Json:
        tool = block.data.get("name") or block.data.get("tool_name")
        data = {
            key: self.clean.arguments(tool, value) if "arg" in key else self.clean.value(value)
            for key, value in block.data.items()
        }
        return self._columns(shapes.BlockRecord, block, data=data)

    def _request(self, hitl_request: HitlRequest) -> Json:
        def arguments(given: Json | None) -> Any:
            return given and self.clean.arguments(hitl_request.tool_name, given)

        def value(given: Any) -> Any:
            is_reply = hitl_request.arguments is None
            return self.clean.value(mask(given, hitl_request.schema) if is_reply else given)

        votes = self.judged.votes[hitl_request.id]
        columns = self._columns(
            shapes.RequestRecord,
            hitl_request,
            original_arguments=arguments(hitl_request.original_arguments),
            arguments=arguments(hitl_request.arguments),
            value=value(hitl_request.value),
            message_index=self.indexes.get(hitl_request.message_id),
            blocks_before=bisect_right(self.blocks, hitl_request.after_seq, key=attrgetter("first_seq")),
            votes=[
                self._columns(shapes.VoteRecord, v, edit=arguments(v.edit), value=value(v.value))
                for v in votes
            ],
        )
        if screening := columns.pop("screening"):
            columns["screening"] = screening | {"reason": self.clean.value(screening["reason"])}
        return columns | self.as_exported.get("requests", {}).get(hitl_request.hitl_id, {})

    def _annotation(self, annotation: Annotation) -> Json:
        def cleaned(name: str, value: Any) -> Any:
            return value and (self.clean.message(value) if name == "correction" else self.clean.value(value))

        history = [
            self._columns(
                shapes.ChangeRecord, each, changed={k: cleaned(k, v) for k, v in each.changed.items()}
            )
            for each in annotation.history.all()
        ]
        correction = cleaned("correction", annotation.correction)
        columns = self._columns(shapes.AnnotationRecord, annotation, correction=correction, history=history)
        fields = shapes.AnnotationRecord.model_fields
        return {name: value for name, value in columns.items() if value != fields[name].default}
