"""A run as a list of things said, for the views that read messages rather than blocks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from runs.conversation.history import Entry, Exchange, History, bodies, entries_of
from runs.conversation.links import block_url
from runs.conversation.values import content_of, first_of, value_text
from runs.models import Driver, Invocation, Message
from runs.models.blocks import with_data
from runs.protocol import strict_json
from runs.protocol.chat import arguments_of
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call
from runs.text import pretty


@dataclass(frozen=True)
class Said:
    """Two are equal if they say the same, whatever ids their calls were given."""

    role: str
    text: str
    calls: tuple[tuple[str, str], ...] = ()  # Each tool's name, and its arguments as JSON.
    thinking: str = field(default="", compare=False)
    url: str = field(default="", compare=False)

    @property
    def summaries(self) -> list[str]:
        return [summarize_call(name, json.loads(arguments), width=2000) for name, arguments in self.calls]

    @property
    def shown_calls(self) -> list[Json]:
        """Each call on one line and, if that may leave something out, its arguments in full."""
        shown = []
        for (_, written), summary in zip(self.calls, self.summaries, strict=True):
            arguments = json.loads(written)
            is_cut = "…" in summary or (
                isinstance(arguments, dict) and any(len(key) > 40 for key in arguments)
            )
            shown.append({"summary": summary, "arguments": pretty(arguments) if is_cut else ""})
        return shown


def said_in(body: Json, url: str = "") -> Said:
    calls = [
        (value_text(call["function"]["name"]), arguments_of(call)) for call in body.get("tool_calls") or []
    ]
    text = value_text(first_of(body, "content", "refusal"))
    return _said(value_text(body.get("role")), text, calls, value_text(body.get("reasoning_content")), url)


def _said(role: str, text: str, calls: list[tuple[str, Any]], thinking: str, url: str) -> Said:
    exactly = tuple((name, strict_json.dumps(arguments)) for name, arguments in calls)
    return Said(role, text, exactly, thinking, url)


def exchanges_of(run: Invocation) -> list[Exchange]:
    """A hosted run's conversation as its model reads it: what it inherited from its session, then its own."""
    so_far = set(run.session.invocations.filter(created_at__lte=run.created_at).values_list("id", flat=True))
    return [each for each in History(run).refresh().exchanges if each.message.invocation_id in so_far]


def said_of(entries: Sequence[Entry]) -> list[Said]:
    urls = [
        block_url(entry.invocation_id, entry.block_id)
        if isinstance(entry, Message) and entry.block_id
        else ""
        for entry in entries
    ]
    return list(map(said_in, bodies(list(entries)), urls))


def conversation(run: Invocation) -> list[Said]:
    """From its messages or, if it reported none, from its blocks."""
    is_hosted = run.driver == Driver.HOSTED
    if entries := entries_of(exchanges_of(run)) if is_hosted else list(run.messages.order_by("index")):
        return said_of(entries)
    found = [Said("user", value_text(run.input))] if run.input else []
    for block in with_data(run.blocks.exclude(kind="thinking").order_by("first_seq")):
        data, url = block.data, block_url(run.id, block.block_id)
        if block.kind == "tool_use":
            found.append(
                _said(
                    "assistant",
                    "",
                    [(value_text(data.get("name")), first_of(data, "arguments", "args"))],
                    "",
                    url,
                )
            )
        else:
            role = {"text": value_text((block.actor or {}).get("role")) or "assistant", "tool_result": "tool"}
            text = content_of(data) or ("" if block.kind in role else value_text(data))
            found.append(Said(role.get(block.kind, block.kind), text, url=url))
    return found
