"""Masking secrets and chosen patterns in an export."""

from typing import Any

import regex

from reviews.datasets.selection import JudgedRun
from reviews.labelling import chat
from runs.protocol import limits, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.masker import Masker
from runs.protocol.secrets import MASK, secret_values
from runs.protocol.strict_json import Json

NAMED_PATTERNS = {
    "email": r"(?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+",
    "phone": r"\+\d(?:[ .()-]{0,2}\d){7,14}\b|\(?\b\d{3}\)?[ .-]\d{3}[ .-]\d{4}\b",
    "card": r"\b\d{4}(?:[ -]?\d{4}){3}\b|\b3\d{3}[ -]?\d{6}[ -]?\d{5}\b",
}
# They tie a message to others, so a pattern that happens to match one must not break it.
_STRUCTURE = ("role", "tool_call_id")


class Redactor:
    """Masks the secrets of some runs wherever they turn up, well-known credentials, and chosen patterns."""

    def __init__(self, runs: list[JudgedRun], patterns: list[str]) -> None:
        self.patterns = [regex.compile(NAMED_PATTERNS.get(each, each)) for each in patterns]
        known = Masker.joining(judged.masker() for judged in runs)
        corrections = [each.correction for judged in runs for each in judged.annotations if each.correction]
        typed = [
            secret
            for correction in corrections
            for call in chat.calls_in(correction)
            for schema in known.schemas.get(call.name, ())
            for secret in secret_values(call.arguments, schema)
        ]
        self.masker = Masker([*known.secrets, *typed], known.schemas) if typed else known
        self._cleaned: dict[int, tuple[Json, Json]] = {}

    def value(self, value: Any) -> Any:
        return self._mask_patterns(self.masker.value(value))

    def arguments(self, tool: Any, arguments: Any) -> Any:
        return self._mask_patterns_in_arguments(self.masker.arguments(tool, arguments))

    def message(self, message: Json) -> Json:
        # Every later prompt of a run repeats the message. The entry keeps it alive, and so its id unique.
        if id(message) not in self._cleaned:
            masked = self.masker.message(message)
            cleaned = {
                key: each if key in _STRUCTURE else self._mask_patterns(each) for key, each in masked.items()
            }
            if chat.calls_in(masked):
                cleaned["tool_calls"] = [self._call(call) for call in chat.objects_in(masked["tool_calls"])]
            self._cleaned[id(message)] = (message, cleaned)
        return self._cleaned[id(message)][1]

    def messages(self, messages: list[Json]) -> list[Json]:
        return [self.message(message) for message in messages]

    def _call(self, call: Json) -> Json:
        if isinstance(call.get("function"), dict):
            return call | {"function": self._call(call["function"])}
        if "arguments" not in call:
            return call
        return call | {"arguments": self._mask_patterns_in_arguments(call["arguments"])}

    def _mask_patterns_in_arguments(self, arguments: Any) -> Any:
        """JSON in a string stays JSON, and keeps its formatting unless something in it is masked."""
        parsed = chat.parse_object(arguments) if self.patterns and isinstance(arguments, str) else None
        if parsed is None:
            return self._mask_patterns(arguments)
        masked = self._mask_patterns(parsed)
        return arguments if masked == parsed else strict_json.dumps(masked)

    def _mask_patterns(self, value: Any) -> Any:
        """`value` with this export's patterns masked."""
        if not self.patterns:
            return value
        if isinstance(value, dict):
            return {key: self._mask_patterns(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._mask_patterns(item) for item in value]
        for pattern in self.patterns if isinstance(value, str) else ():
            try:
                value = pattern.sub(MASK, value, timeout=limits.SCHEMA_SECONDS * 10)
            except TimeoutError:
                raise Invalid(f"'{pattern.pattern}' takes too long to match", field="redact") from None
        return value
