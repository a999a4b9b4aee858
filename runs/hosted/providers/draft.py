"""A reply while it streams, whatever the wire format."""

import json
import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from runs.hosted.providers.types import BrokenStream, ModelError, Piece, Reply
from runs.protocol import limits, strict_json
from runs.protocol.merge import fold
from runs.protocol.strict_json import Json

REPLY_CHARACTERS = 8 * 2**20
_NOT_SPACE = re.compile(r"\S")


@dataclass
class DraftCall:
    number: int
    id: str
    name: str
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)


class Draft:
    def __init__(self, history: list[Json], on_piece: Callable[[Piece], None]) -> None:
        self.text: list[str] = []
        self.thinking: list[str] = []
        self.refusal: list[str] = []
        self.calls: list[DraftCall] = []
        self.thinking_key = "reasoning_content"
        self.fingerprint = ""
        self.extra: Json = {}  # Fields that the server requires back with this message.
        self.finish_reason = self.model = ""
        self.input_tokens: int | None = None
        self.output_tokens: int | None = None
        self.cached_tokens = 0
        self.size = 0
        self._on_piece = on_piece
        self._taken_ids = {call.get("id") for message in history for call in message.get("tool_calls") or []}

    def add_text(self, text: str) -> None:
        self._add(self.text, Piece("text", text))

    def end_text(self) -> str:
        """Take the text so far out of the reply, as a passage that is shown apart from what follows."""
        text, self.text = _join(self.text), []
        self._on_piece(Piece("text_end"))
        return text

    def add_thinking(self, text: str) -> None:
        self._add(self.thinking, Piece("thinking", text))

    def add_refusal(self, text: str) -> None:
        self.refusal.append(text)
        self.add_text(text)

    def start_call(self, given_id: str, name: str) -> DraftCall:
        """An id that is missing, unstorable or used before is replaced, so that each names one call."""
        is_valid = 0 < len(given_id) <= limits.NAME_LENGTH // 2 and given_id == strict_json.storable(given_id)
        is_usable = is_valid and given_id not in self._taken_ids
        call_id = given_id if is_usable else f"call_{uuid.uuid4().hex[:24]}"
        self._taken_ids.add(call_id)
        call = DraftCall(len(self.calls), call_id, name)
        self.calls.append(call)
        self._on_piece(Piece("call", call=call.number, call_id=call_id, name=name))
        return call

    def add_arguments(self, call: DraftCall, text: str) -> None:
        self._add(call.arguments, Piece("arguments", text, call.number, call.id, call.name))

    def count(self, text: str) -> None:
        self.size += len(text)
        if self.size > REPLY_CHARACTERS:
            raise ModelError(f"The reply passed {REPLY_CHARACTERS:,} characters and did not end.")

    def _add(self, parts: list[str], piece: Piece) -> None:
        self.count(piece.text)
        if piece.text:
            parts.append(piece.text)
            self._on_piece(piece)

    def finish(self) -> Reply:
        if not self.finish_reason:
            raise BrokenStream("the stream ended before the reply did")
        # Providers refuse a message that has neither content nor calls.
        message: Json = {"role": "assistant", "content": _join(self.text) or (None if self.calls else "")}
        if self.thinking:
            message[self.thinking_key] = _join(self.thinking)
        reply = Reply(message, self.finish_reason, self.input_tokens, self.output_tokens, model=self.model)
        reply.refusal = _join(self.refusal)
        for call in self.calls:
            arguments = _without_repeats(_join(call.arguments))
            is_truncated = self.finish_reason == "length" and not is_object(arguments)
            if is_truncated or self.finish_reason == "content_filter":
                reply.cut_calls.append(call.id)
            elif not arguments.strip():
                arguments = "{}"
            function = {"name": call.name, "arguments": arguments}
            tool_call = {"id": call.id, "type": "function", "function": function} | call.extra
            message.setdefault("tool_calls", []).append(tool_call)
        for key, value in self.extra.items():
            message.setdefault(key, value)
        return reply


def _without_repeats(arguments: str) -> str:
    """Some servers send `{}` before the arguments, or send them twice. Differing copies stay invalid."""
    decoder, objects, at = json.JSONDecoder(), [], 0
    while found := _NOT_SPACE.search(arguments, at):
        try:
            value, at = decoder.raw_decode(arguments, found.start())
        except (ValueError, RecursionError):
            return arguments
        if not isinstance(value, dict):
            return arguments
        objects.append(arguments[found.start() : at] if value else "")
    filled = set(objects) - {""}
    if len(objects) < 2 or len({strict_json.dumps(json.loads(each)) for each in filled}) > 1:
        return arguments
    return min(filled, default="{}")


def is_object(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False


def _join(parts: list[str]) -> str:
    """Join the parts as deltas, which also rejoins a surrogate pair split across two chunks."""
    return fold("", {"text": ""}, (("delta", {"text": part}) for part in parts))["text"]
