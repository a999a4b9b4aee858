"""A run as a list of messages, for the views that show messages rather than blocks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import urlencode
from uuid import UUID

from django.urls import reverse

from runs.conversation.history import Entry, Exchange, History, bodies, entries_of
from runs.conversation.values import content_of, first_filled, value_text
from runs.models import Driver, Invocation, Message
from runs.models.blocks import with_data
from runs.protocol import strict_json
from runs.protocol.chat import arguments_of
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call
from runs.text import pretty


@dataclass(frozen=True)
class DisplayMessage:
    """A message for display. Equality compares the content and ignores call ids."""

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
            has_long_key = isinstance(arguments, dict) and any(len(key) > 40 for key in arguments)
            is_cut = "…" in summary or has_long_key
            shown.append({"summary": summary, "arguments": pretty(arguments) if is_cut else ""})
        return shown


def display_message(body: Json, url: str = "") -> DisplayMessage:
    calls = tuple(
        (value_text(call["function"]["name"]), strict_json.dumps(arguments_of(call)))
        for call in body.get("tool_calls") or []
    )
    text = value_text(first_filled(body, "content", "refusal"))
    return DisplayMessage(
        value_text(body.get("role")), text, calls, value_text(body.get("reasoning_content")), url
    )


def exchanges_of(run: Invocation) -> list[Exchange]:
    """A hosted run's conversation as its model reads it: what it inherited from its session, then its own."""
    so_far = set(run.session.invocations.filter(created_at__lte=run.created_at).values_list("id", flat=True))
    return [each for each in History(run).refresh().exchanges if each.message.invocation_id in so_far]


def display_messages(entries: Sequence[Entry]) -> list[DisplayMessage]:
    return list(map(display_message, bodies(list(entries)), map(_entry_url, entries)))


def _entry_url(entry: Entry) -> str:
    if isinstance(entry, Message) and entry.block_id:
        return block_url(entry.invocation_id, entry.block_id)
    return ""


def conversation(run: Invocation) -> list[DisplayMessage]:
    """The run's messages or, if it reported none, its blocks read as messages."""
    is_hosted = run.driver == Driver.HOSTED
    if entries := entries_of(exchanges_of(run)) if is_hosted else list(run.messages.order_by("index")):
        return display_messages(entries)
    found = [DisplayMessage("user", value_text(run.input))] if run.input else []
    for block in with_data(run.blocks.exclude(kind="thinking").order_by("first_seq")):
        data, url = block.data, block_url(run.id, block.block_id)
        if block.kind == "tool_use":
            call = (value_text(data.get("name")), strict_json.dumps(first_filled(data, "arguments", "args")))
            found.append(DisplayMessage("assistant", "", (call,), url=url))
        else:
            role = {"text": value_text((block.actor or {}).get("role")) or "assistant", "tool_result": "tool"}
            text = content_of(data) or ("" if block.kind in role else value_text(data))
            found.append(DisplayMessage(role.get(block.kind, block.kind), text, url=url))
    return found


@lru_cache(maxsize=1_000)
def urls_of(run_id: UUID) -> dict[str, str]:
    """A run's addresses by URL name. Cached, because its page has a hundred steps with several links each."""
    names = ("run", "run_block", "run_fold", "run_image", "run_fork", "run_steps")
    return {name: reverse(name, args=[run_id]) for name in names}


def block_url(run_id: UUID, block_id: str, page_id: UUID | None = None) -> str:
    """The link to a block, on its own run's page or on an ancestor's."""
    inner = {"of": run_id} if page_id and page_id != run_id else {}
    return urls_of(page_id or run_id)["run"] + "?" + urlencode({"block": block_id, **inner})
