"""One run's spans as a conversation, in which the history that each model call repeats appears once."""

import hashlib
import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from runs.importers.traces.spans import Kind, Span
from runs.protocol import strict_json
from runs.protocol.chat import arguments_of
from runs.protocol.gaps import GAP_KEY, Gap
from runs.protocol.strict_json import Json
from runs.protocol.values import decoded

INSTRUCTION_ROLES = ("system", "developer")

Ranges = list[list[int]]


@dataclass(slots=True)
class Turn:
    body: Json
    at: int
    is_context: bool = False
    span: Span | None = None  # The call that wrote it, or the tool call that it is the result of.


@dataclass(slots=True)
class ModelStep:
    span: Span
    given: Ranges  # Of positions among the turns.
    reply: int | None


@dataclass
class Dialogue:
    turns: list[Turn] = field(default_factory=list)
    steps: list[ModelStep] = field(default_factory=list)
    written: dict[str, int] = field(default_factory=dict)  # By span id: the assistant's turn that it gave.


def as_ranges(numbers: Iterable[int]) -> Ranges:
    ranges: Ranges = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges


def numbers_in(ranges: Ranges) -> list[int]:
    numbers: list[int] = []
    for start, stop in ranges:
        numbers += range(start, stop)
    return numbers


def identity_of(body: Json) -> bytes:
    """Equal for a reply and its copy in a later prompt, which may lack its reasoning or respell its JSON."""
    calls = [
        [call["id"], call["function"]["name"], arguments_of(call)] for call in body.get("tool_calls", ())
    ]
    content = decoded(body.get("content")) if body["role"] == "tool" else body.get("content") or ""
    said = content.strip() if isinstance(content, str) else content
    named = [body["role"], said, calls, body.get("tool_call_id")]
    # Some frameworks write 20.0 as 20 when they repeat a call.
    text = json.dumps(json.loads(json.dumps(named), parse_float=_shortest), sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def _shortest(number: str) -> Any:
    return int(value) if (value := float(number)).is_integer() else value


def read_dialogue(spans: list[Span], parts: Mapping[int, Any]) -> Dialogue:
    """`spans` are in order of time."""
    reader = _Reader(parts)
    for span in spans:
        if span.kind == Kind.MODEL:
            reader.add_model_call(span)
        else:
            reader.add_tool_call(span)
    reader.add_results(but=set())
    return reader.dialogue


@dataclass(slots=True)
class _OpenCall:
    call: Json
    is_context: bool
    span: Span | None = None


class _Reader:
    def __init__(self, parts: Mapping[int, Any]) -> None:
        self.parts, self.dialogue = parts, Dialogue()
        self.turns = self.dialogue.turns
        self.positions: dict[bytes, list[int]] = defaultdict(list)  # By identity.
        self.identities: dict[int, bytes] = {}  # By part.
        self.open_calls: dict[str, _OpenCall] = {}  # Those that have no result among the turns yet.
        self.latest_calls: list[_OpenCall] = []
        # The last prompt's parts and their positions. The next prompt usually starts with the same.
        self.last_parts: list[int] = []
        self.last_positions: list[int] = []

    def add_model_call(self, span: Span) -> None:
        numbers = numbers_in(span.given)
        positions = self.last_positions if numbers[: len(self.last_parts)] == self.last_parts else []
        new = [self.parts[number] for number in numbers[len(positions) :]]
        # A result is taken from the prompt, which has it as the model read it, or else from its tool's span.
        self.add_results(but={body["tool_call_id"] for body in new if body["role"] == "tool"})
        roles = [body["role"] for body in new]
        history = len(positions) + max(
            (at + 1 for at, role in enumerate(roles) if role == "assistant"), default=0
        )
        last = next(
            (at for at in reversed(positions) if self.turns[at].body["role"] not in INSTRUCTION_ROLES), -1
        )
        for number in numbers[len(positions) :]:
            body, is_history = self.parts[number], len(positions) < history
            is_instruction = body["role"] in INSTRUCTION_ROLES
            if number not in self.identities:
                self.identities[number] = identity_of(body)
            known = self.positions[self.identities[number]]
            # The same words may be said again, so a match must follow the last one. Only a prompt that was
            # reordered or summarised repeats a turn out of order.
            later = bisect_right(known, last)
            if later < len(known) or (known and (is_history or is_instruction)):
                positions.append(known[min(later, len(known) - 1)])
                last = last if is_instruction else positions[-1]
            else:
                is_inherited = is_history and not (is_instruction or self.dialogue.steps)
                positions.append(
                    self._add(Turn(body, span.start, is_inherited or body["role"] == "assistant"))
                )
        self.last_parts, self.last_positions = numbers, positions
        self.add_results(but=set())

        reply = [self.parts[number] for number in span.reply]
        if not reply and not span.error:
            reply = [{"role": "assistant", "content": ""}]
        self.latest_calls = []
        added = [self._add(Turn(_marked(body, span.gap), span.start, span=span)) for body in reply]
        first = next((at for at in added if self.turns[at].body["role"] == "assistant"), None)
        self.dialogue.steps.append(ModelStep(span, as_ranges(positions), first))
        if first is not None:
            self.dialogue.written[span.id] = first

    def add_tool_call(self, span: Span) -> None:
        if (found := self._call_of(span)) is None:
            self.add_results(but=set())
            function = {"name": span.name or "tool", "arguments": span.arguments or "{}"}
            call = {"id": span.call_id or f"call_{span.id}", "type": "function", "function": function}
            body = _marked({"role": "assistant", "content": "", "tool_calls": [call]}, Gap.NO_MODEL_SPAN)
            self.dialogue.written[span.id] = self._add(Turn(body, span.start, span=span))
            found = self.latest_calls[-1]
        found.span = span

    def _call_of(self, span: Span) -> _OpenCall | None:
        """By id. Some spans have none, and some models use the same ids in every turn."""
        if (found := self.open_calls.get(span.call_id)) and not found.span:
            return found
        named = [each for each in self.latest_calls if each.call["function"]["name"] == span.name]
        free, arguments = [each for each in named if not each.span], decoded(span.arguments)
        # LangChain gives a lone argument without its name.
        fitting = (
            each
            for each in free
            if strict_json.same(given := arguments_of(each.call), arguments)
            or (isinstance(given, dict) and list(given.values()) in ([arguments], [span.arguments]))
        )
        if found := next(fitting, None) or next(iter(free), None):
            return found
        # A tool that was tried again has several spans for one call. The last one counts.
        return self.open_calls.get(span.call_id)

    def add_results(self, *, but: set[str]) -> None:
        """Add the results that only tool spans hold."""
        for call_id, each in list(self.open_calls.items()):
            if each.span and call_id not in but:
                content = each.span.result or each.span.error
                self._add(Turn({"role": "tool", "tool_call_id": call_id, "content": content}, each.span.end))

    def _add(self, turn: Turn) -> int:
        for call in turn.body.get("tool_calls", ()):
            self.open_calls[call["id"]] = _OpenCall(call, turn.is_context)
            if not turn.is_context:
                self.latest_calls.append(self.open_calls[call["id"]])
        if turn.body["role"] == "tool" and (call := self.open_calls.pop(turn.body["tool_call_id"], None)):
            turn.is_context, turn.span = call.is_context, call.span
            if call.span:
                turn.at = call.span.end
                turn.body = turn.body | ({"is_error": True} if call.span.error else {})
        self.positions[identity_of(turn.body)].append(len(self.turns))
        self.turns.append(turn)
        return len(self.turns) - 1


def _marked(body: Json, gap: str) -> Json:
    return body | {GAP_KEY: str(gap)} if gap and body["role"] == "assistant" else body


def appended(stored: Sequence[Turn], written: Mapping[str, int], wanted: Dialogue) -> Dialogue:
    """`wanted` laid over turns that must not move: those that they lack go at the end.

    `written` has the stored position of each span's turn. Two turns may say the same, and a label must stay
    with the span, and so with the prompt, that it judged.
    """
    moved = {at: written[span_id] for span_id, at in wanted.written.items() if span_id in written}
    taken = set(written.values())
    free: dict[bytes, list[int]] = defaultdict(list)
    for position in reversed(range(len(stored))):
        if position not in taken:
            free[identity_of(stored[position].body)].append(position)
    turns = list(stored)
    for at, turn in enumerate(wanted.turns):
        if at not in moved:
            same = free[identity_of(turn.body)]
            moved[at] = same.pop() if same else len(turns)
        if moved[at] == len(turns):
            turns.append(turn)
        elif turns[moved[at]].is_context and not turn.is_context and GAP_KEY not in turn.body:
            # It was known only from a later prompt, which a label may rest on. So it keeps its words.
            turns[moved[at]] = replace(turn, body=turns[moved[at]].body)
        else:
            turns[moved[at]] = replace(turns[moved[at]], span=turn.span)
    steps = [
        ModelStep(
            step.span,
            as_ranges(moved[at] for at in numbers_in(step.given)),
            None if step.reply is None else moved[step.reply],
        )
        for step in wanted.steps
    ]
    # A tool's span leaves an inherited turn free for the model's span that may yet come.
    replies = {step.reply for step in wanted.steps}
    own = {
        key: moved[at]
        for key, at in wanted.written.items()
        if at in replies or not turns[moved[at]].is_context
    }
    return Dialogue(turns, steps, {**written, **own})
