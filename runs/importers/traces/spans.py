"""What Sayso keeps of a span, whichever convention it follows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from runs.importers.chat import Conversation, tools_of
from runs.protocol.chat import content_text
from runs.protocol.errors import Invalid
from runs.protocol.gaps import Gap
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.values import as_number, as_text, decoded, objects_in, others

# What instrumentations write in place of a value that they were told to hide.
HIDDEN = ("__REDACTED__", "[Scrubbed due to ")


class Kind(StrEnum):
    MODEL = "model"
    TOOL = "tool"
    AGENT = "agent"
    OTHER = "other"  # Kept only to link the others to their ancestors.


@dataclass(slots=True)
class Span:
    """Stored as JSON, so no field may be renamed. Times are in microseconds.

    Every model call repeats the history. So a trace stores each distinct message once, as a numbered part,
    and a span refers to parts by number.
    """

    id: str
    kind: str = Kind.OTHER
    parent: str = ""
    is_root: bool = False
    start: int = 0
    end: int = 0
    name: str = ""  # The model's or the tool's.
    agent: str = ""
    service: str = ""
    scope: str = ""
    session: str = ""
    error: str = ""
    gap: str = ""
    usage: Json = field(default_factory=dict)

    given: list[list[int]] = field(default_factory=list)  # Ranges of parts, each as its start and stop.
    reply: list[int] = field(default_factory=list)  # Several, if the provider ran tools during the call.
    tools: int | None = None
    finish_reason: str = ""

    call_id: str = ""
    arguments: str = ""
    result: str = ""


@dataclass(slots=True)
class Reading:
    """A span with its messages in OpenAI's chat form, before they are stored as parts."""

    span: Span
    given: list[Json] = field(default_factory=list)
    reply: list[Json] = field(default_factory=list)
    tools: list[Json] | None = None

    def note(self, gap: Gap) -> None:
        self.span.gap = self.span.gap or gap

    def objects(self, value: Any) -> list[Json]:
        """The objects in an attribute. Text that does not parse was cut at the exporter's length limit."""
        try:
            return [each for each, _ in objects_in(value, "")]
        except Invalid:
            self.note(Gap.NO_CONTENT if is_hidden(value) else Gap.CUT_SHORT)
            return []

    def set_messages(self, given: list[Json], reply: list[Json]) -> None:
        """Take messages in any provider's form. They are read together, so that each call gets its own id."""
        conversation = Conversation()
        self.given = _joined(turn for message in given for turn in self._add(conversation, message))
        self.reply = _joined(turn for message in reply for turn in self._add(conversation, message))
        has_prompt = any(body["role"] not in ("system", "developer") for body in self.given)
        if not (has_prompt and (self.reply or self.span.error)) or is_hidden([self.given, self.reply]):
            self.note(Gap.NO_CONTENT)
        called = {call["id"] for body in self.given for call in body.get("tool_calls", ())}
        if any(body["role"] == "tool" and body["tool_call_id"] not in called for body in self.given):
            self.note(Gap.NO_HISTORY)

    def _add(self, conversation: Conversation, message: Json) -> list[ImportedMessage]:
        try:
            return conversation.add(message, "", tags=False)
        except Invalid:
            self.note(Gap.UNREADABLE)
            role = "assistant" if message.get("role") == "assistant" else "user"
            return conversation.add({"role": role, "content": as_text(message)}, "", tags=False)

    def set_tools(self, definitions: Any) -> None:
        renamed = [
            others(tool, "inputSchema") | {"parameters": tool["inputSchema"]}
            if "inputSchema" in tool
            else tool
            for tool in self.objects(definitions)
        ]
        try:
            self.tools = tools_of(renamed, "")
        except Invalid:
            self.note(Gap.UNREADABLE)

    def set_usage(self, **amounts: Any) -> None:
        for name, amount in amounts.items():
            try:
                number = as_number(amount, name)
            except Invalid:
                continue
            if number is not None and 0 <= number < 2**40:
                self.span.usage[name] = number if name == "cost" else int(number)

    def set_call(self, arguments: Any, result: Any) -> None:
        self.span.arguments = as_text(arguments)
        # Some exporters write a tool's text as a JSON string, and some as it is.
        value = decoded(result)
        self.span.result = as_text(value if isinstance(value, str | dict | list) else result)
        if (arguments is None and result is None) or is_hidden([arguments, result]):
            self.note(Gap.NO_CONTENT)


def is_hidden(value: Any) -> bool:
    text = as_text(value)
    return any(mark in text for mark in HIDDEN)


def _joined(turns: Iterable[ImportedMessage]) -> list[Json]:
    """The Responses API gives a turn's reasoning, its text and each of its calls as messages of their own."""
    bodies: list[Json] = []
    for turn in turns:
        body, last = turn.body | ({"is_error": True} if turn.is_error else {}), bodies[-1] if bodies else {}
        has_two_texts = content_text(body.get("content")) and content_text(last.get("content"))
        if body["role"] == last.get("role") == "assistant" and not has_two_texts:
            for key in ("content", "tool_calls", "reasoning_content"):
                if body.get(key):
                    last[key] = last[key] + body[key] if last.get(key) and key != "content" else body[key]
        else:
            bodies.append(body)
    return bodies


def unflattened(attributes: Json, prefix: str) -> list[Json]:
    """The items of a list that was written as `PREFIX.0.KEY`, `PREFIX.1.KEY` and so on."""
    items: dict[int, Json] = {}
    for name, value in attributes.items():
        if name.startswith(f"{prefix}."):
            number, _, key = name[len(prefix) + 1 :].partition(".")
            if number.isdecimal() and len(number) < 10:
                items.setdefault(int(number), {})[key] = value
    return [items[number] for number in sorted(items)]
