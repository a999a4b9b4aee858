"""A run's conversation, in the shape that providers accept."""

from dataclasses import dataclass, field

from django.db.models import Q

from runs.models import Invocation, Message
from runs.protocol.strict_json import Json

NO_RESULT = "No result was recorded for this call."

# A stored message, or one that only the model sees.
Entry = Message | Json


@dataclass
class Exchange:
    """A message with the results of its tool calls. Providers require them to stay together."""

    message: Message
    results: dict[str, Message | None] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        missing = {"role": "tool", "content": NO_RESULT}
        results = (found or missing | {"tool_call_id": call_id} for call_id, found in self.results.items())
        return [self.message, *results]


class History:
    """The messages of the session's top-level runs, or of one sub-agent alone. Each is read once."""

    def __init__(self, run: Invocation) -> None:
        self.exchanges: list[Exchange] = []
        self.runs = Q(invocation_id=run.id)
        if run.parent_id is None:
            self.runs = Q(invocation__session_id=run.session_id, invocation__parent=None)
        self._unanswered: dict[str, Exchange] = {}
        self._last = 0

    def refresh(self) -> "History":
        for message in Message.objects.filter(self.runs, pk__gt=self._last).order_by("pk"):
            self._last = message.pk
            if message.role == "tool":
                # A result goes next to its call, whatever was stored between. One without a call is dropped.
                call_id = str(message.body.get("tool_call_id"))
                if exchange := self._unanswered.pop(call_id, None):
                    exchange.results[call_id] = message
            else:
                call_ids = [str(call.get("id")) for call in message.body.get("tool_calls") or []]
                self.exchanges.append(exchange := Exchange(message, dict.fromkeys(call_ids)))
                self._unanswered |= dict.fromkeys(call_ids, exchange)
        return self


def entries_of(exchanges: list[Exchange]) -> list[Entry]:
    return [entry for exchange in exchanges for entry in exchange.entries]


def bodies(entries: list[Entry]) -> list[Json]:
    return [entry.body if isinstance(entry, Message) else entry for entry in entries]


def references(entries: list[Entry]) -> list[Json]:
    """The entries as spans of message indexes, the form that `ModelCall.context` stores."""
    spans: list[Json] = []
    for entry in entries:
        if not isinstance(entry, Message):
            spans.append({"message": entry})
            continue
        run_id = str(entry.invocation_id)
        if spans and (spans[-1].get("invocation"), spans[-1].get("stop")) == (run_id, entry.index):
            spans[-1]["stop"] += 1
        else:
            spans.append({"invocation": run_id, "start": entry.index, "stop": entry.index + 1})
    return spans
