"""The blocks that show a traced run, with the times of their spans."""

from collections import deque
from dataclasses import dataclass

from runs.importers.traces.dialogue import Dialogue, Turn
from runs.importers.traces.spans import Kind
from runs.protocol.events import BlockEvent
from runs.protocol.gaps import GAP_KEY, Gap
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.transcript import blocks_of_turn

TITLES = {
    Gap.NO_CONTENT: "This step's span holds no content, or hides some of it.",
    Gap.CUT_SHORT: "This step's span was cut short.",
    Gap.NO_HISTORY: "This step's span lacks the start of the conversation.",
    Gap.NO_MODEL_SPAN: "No model span holds this call.",
    Gap.UNREADABLE: "Part of this step's span is in a form that Sayso does not know.",
}
ADVICE = {
    Gap.NO_CONTENT: (
        "To record content, change the agent's settings:\n\n"
        "- OpenTelemetry's instrumentations: set `OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental` "
        "and `OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only`.\n"
        "- pydantic-ai: pass `include_content=True`.\n"
        "- OpenInference: unset every `OPENINFERENCE_HIDE_*` variable.\n"
        "- The AI SDK: turn on `recordInputs` and `recordOutputs`."
    ),
    Gap.CUT_SHORT: (
        "The agent's exporter dropped or shortened some of its attributes. To record all of the content, set "
        "`OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=100000` for the agent, and unset "
        "`OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT` and `OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT`."
    ),
    Gap.NO_HISTORY: "The provider kept the earlier messages. To record them, send them with each call.",
    Gap.NO_MODEL_SPAN: "To record what the model read and wrote, instrument its SDK, with content turned on.",
    Gap.UNREADABLE: "A message that could not be read is shown as JSON.",
}


@dataclass(slots=True)
class TimedBlock:
    event: BlockEvent
    start: int
    end: int
    turn: int | None = None  # The index of the turn whose text it shows.


def blocks_of(dialogue: Dialogue, nested: list[TimedBlock]) -> tuple[list[TimedBlock], list[str]]:
    """The blocks in order, and the id of each turn's first. `nested` has a block for each nested agent."""
    failures = [
        TimedBlock(BlockEvent(f"error-{s.id}", data={"message": s.error}, kind="error"), s.start, s.end)
        for s in (step.span for step in dialogue.steps)
        if s.error
    ]
    asides = deque(sorted(nested + failures, key=lambda block: block.start))
    blocks: list[TimedBlock] = []
    first_ids = []
    calls: dict[str, BlockEvent] = {}
    by_id: dict[str, TimedBlock] = {}
    explained: set[Gap] = set()
    for index, turn in enumerate(dialogue.turns):
        while asides and asides[0].start < turn.at:
            blocks.append(asides.popleft())
        message = ImportedMessage(turn.body, is_error=bool(turn.body.get("is_error")))
        is_reply = turn.span is not None and turn.span.kind == Kind.MODEL
        end = turn.span.end if turn.span and is_reply else turn.at
        own = [TimedBlock(event, end, end, index) for event in blocks_of_turn(message, f"m{index}", calls)]
        for block in own:
            by_id[block.event.block_id] = block
            if turn.is_context:
                block.event.data["is_context"] = True
        if call := by_id.get(own[0].event.parent_id or ""):
            _time_call(call, turn)
        if gap := turn.body.get(GAP_KEY):
            # The advice is given once. An empty turn is shown by the notice alone.
            data = {"title": TITLES[gap], "content": "" if gap in explained else ADVICE[gap]}
            explained.add(gap)
            own = [block for block in own if block.event.data != {"content": ""}]
            own.append(TimedBlock(BlockEvent(f"m{index}-gap", data=data, kind="trace_gap"), end, end))
        blocks += own
        first_ids.append(own[0].event.block_id)
    return [*blocks, *asides], first_ids


def _time_call(call: TimedBlock, result: Turn) -> None:
    if (span := result.span) and span.kind == Kind.TOOL:
        call.start, call.end = span.start, span.end
        call.event.data["duration_ms"] = (span.end - span.start) / 1000
