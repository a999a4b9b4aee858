"""Masks a set of known secrets, and credentials, in text, JSON, chat messages, blocks and events."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any
from urllib.parse import quote, quote_plus

from runs.protocol import strict_json
from runs.protocol.credentials import Span, credential_spans, start_of_unfinished_credential
from runs.protocol.kinds import OPEN_STATUSES
from runs.protocol.secrets import MASK, SHORTEST_REDACTED, mask, parse_arguments
from runs.protocol.strict_json import Json

# A shorter secret, such as "password", may well be the name of a field, which masking would break.
_SHORTEST_IN_KEYS = 10
_ENCODED_FILE = re.compile(r"data:[\w/+.-]{1,100};base64,[A-Za-z0-9+/=]*+")
# They give a message or a block its meaning, and a secret such as "user" must not take that away.
_STRUCTURE = {"role", "type", "status", "tool_call_id", "call_id", "tool_use_id", "traceback_url"}
ARGUMENT_KEYS = ("arguments", "args", "original_arguments")
_STREAMED_KEYS = ("content", "delta", "arguments_delta", "output")
_FINISHED_STATUSES = ("success", "completed")


class Masker:
    """Masks `secrets` wherever they appear. `schemas` gives, by tool, those that mark an argument secret.

    No method changes its arguments.
    """

    def __init__(
        self,
        secrets: Iterable[str] = (),
        schemas: Mapping[str, Sequence[Json]] | None = None,
        *,
        credentials: bool = True,
    ) -> None:
        self.secrets = frozenset(each for each in secrets if len(each) >= SHORTEST_REDACTED)
        self.schemas = {name: list(own) for name, own in (schemas or {}).items()}
        self.credentials = credentials

    @classmethod
    def joining(cls, maskers: Iterable["Masker"]) -> "Masker":
        distinct = list(dict.fromkeys(maskers))
        if len(distinct) == 1:
            return distinct[0]
        schemas: dict[str, list[Json]] = defaultdict(list)
        for masker in distinct:
            for name, own in masker.schemas.items():
                schemas[name] += [each for each in own if each not in schemas[name]]
        secrets = (secret for masker in distinct for secret in masker.secrets)
        return cls(secrets, schemas, credentials=all(each.credentials for each in distinct))

    @property
    def size(self) -> int:
        """The number of known secrets and schemas. It only rises, so it shows whether any were added."""
        return len(self.secrets) + sum(map(len, self.schemas.values()))

    @cached_property
    def _spellings(self) -> set[str]:
        return {spelling for secret in self.secrets for spelling in _spellings_of(secret)}

    def text(self, text: str) -> str:
        return _mask_spans(text, self.spans(text))

    def cut_text(self, text: str) -> str:
        """For text that may have been cut off in the middle of a secret."""
        return _mask_spans(text, self._spans_of_cut(text))

    def _spans_of_cut(self, text: str) -> list[Span]:
        start = self._start_of_unfinished(text)
        return self.spans(text, [(start, len(text))] if len(text) - start >= SHORTEST_REDACTED else [])

    def growing_text(self, text: str) -> str:
        """For text that is still arriving. An end that could become a secret is held back."""
        start, spans = self._start_of_unfinished(text), self.spans(text)
        return _mask_spans(text[:start], [span for span in spans if span[0] < start])

    def spans(self, text: str, more: Iterable[Span] = ()) -> list[Span]:
        """What to mask, in order. Secrets that overlap make one span, so that neither is left half shown."""
        if text.startswith("data:") and _ENCODED_FILE.fullmatch(text):
            return []
        found = [*more, *(credential_spans(text) if self.credentials else ())]
        for spelling in self._spellings:
            at = text.find(spelling)
            while at >= 0:
                found.append((at, at + len(spelling)))
                at = text.find(spelling, at + len(spelling))
        merged: list[Span] = []
        for start, stop in sorted(found):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
            else:
                merged.append((start, stop))
        return merged

    def _start_of_unfinished(self, text: str) -> int:
        start = start_of_unfinished_credential(text) if self.credentials else len(text)
        for spelling in self._spellings:
            at = text.find(spelling[0], max(0, len(text) - len(spelling) + 1))
            while 0 <= at < start and not spelling.startswith(text[at:]):
                at = text.find(spelling[0], at + 1)
            start = min(start, at) if at >= 0 else start
        return start

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self._key(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        return MASK if is_number and self.secrets and str(value) in self.secrets else value

    def _key(self, key: str) -> str:
        spans = self.spans(key) if len(key) >= _SHORTEST_IN_KEYS else []
        return _mask_spans(key, [span for span in spans if span[1] - span[0] >= _SHORTEST_IN_KEYS])

    def arguments(self, tool: Any, arguments: Any) -> Any:
        """An object, or one in a JSON string, which keeps its spelling unless something in it is masked."""
        schemas = self.schemas.get(tool, ()) if isinstance(tool, str) else ()
        if isinstance(arguments, str) and not (schemas or self.spans(arguments) or "\\" in arguments):
            return arguments
        parsed = masked = parse_arguments(arguments)
        if parsed is None:  # Truncated JSON, so its secrets cannot be located.
            return MASK if schemas and arguments else self.value(arguments)
        for schema in schemas:
            masked = mask(masked, schema)
        masked = self.value(masked)
        if not isinstance(arguments, str):
            return masked
        return self.text(arguments) if masked == parsed else strict_json.dumps(masked)

    def described(self, value: Any, schema: Json | None) -> Any:
        """A value that has a schema of its own, such as the answer to a form."""
        return self.value(mask(value, schema))

    def message(self, message: Any) -> Any:
        """One message in OpenAI's chat form."""
        return self._record(message, {"content": self._parts, "tool_calls": self._calls})

    def _parts(self, parts: Any) -> Any:
        return [self._record(part, {}) for part in parts] if isinstance(parts, list) else self.value(parts)

    def _calls(self, calls: Any) -> Any:
        return [self._call(call) for call in calls] if isinstance(calls, list) else self.value(calls)

    def _call(self, call: Any) -> Any:
        arguments = partial(self.arguments, call.get("name") if isinstance(call, dict) else None)
        return self._record(
            call, {"id": _unchanged, "name": _unchanged, "function": self._call, "arguments": arguments}
        )

    def block(self, kind: str, data: Any) -> Any:
        if not isinstance(data, dict):
            return self.value(data)
        status = data.get("status")
        unfinished = self.growing_text if status in OPEN_STATUSES else self.cut_text
        streamed = self.text if status in _FINISHED_STATUSES else unfinished

        def stream(value: Any) -> Any:
            return streamed(value) if isinstance(value, str) else self.value(value)

        special = dict.fromkeys(_STREAMED_KEYS, stream)
        return self._record(
            data, special | self._call_fields(data.get("name") if kind == "tool_use" else None)
        )

    def _call_fields(self, tool: Any) -> dict[str, Callable[[Any], Any]]:
        if not isinstance(tool, str):
            return {}
        fields: dict[str, Callable[[Any], Any]] = dict.fromkeys(ARGUMENT_KEYS, partial(self.arguments, tool))
        if tool in self.schemas:
            fields["arguments_delta"] = partial(self.arguments, tool)
        return fields | {"name": _unchanged}

    def events(self, tool: Any, events: Sequence[Any]) -> list[Any]:
        """The data of all of one block's events, in order. A secret may be split among several of them."""
        pieces: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for data in events:
            for path, piece in _strings_in(data, ()):
                pieces[path].append(piece)
        masked = {path: self._pieces(own) for path, own in pieces.items()}

        def rebuilt(value: Any, path: tuple[str, ...]) -> Any:
            if isinstance(value, dict):
                return {key: rebuilt(item, (*path, key)) for key, item in value.items()}
            return next(masked[path]) if isinstance(value, str) and path[0] not in _STRUCTURE else value

        special = self._call_fields(tool)
        if isinstance(tool, str) and tool in self.schemas:  # A patch may name one argument by its path.
            paths = {key for data in events for key in data if re.match(r"(original_)?arg\w*[.\[]", key)}
            special |= dict.fromkeys(paths, lambda _: MASK)
        return [self._record(rebuilt(data, ()), special) for data in events]

    def _pieces(self, pieces: list[str]) -> Iterator[str]:
        spans, offset = self._spans_of_cut("".join(pieces))[::-1], 0
        for piece in pieces:
            stop, own = offset + len(piece), []
            while piece and spans and spans[-1][0] < stop:
                own.append((max(0, spans[-1][0] - offset), spans[-1][1] - offset))
                if spans[-1][1] > stop:
                    break
                spans.pop()
            yield _mask_spans(piece, own)
            offset = stop

    def _record(self, record: Any, special: Mapping[str, Callable[[Any], Any]]) -> Any:
        if not isinstance(record, dict):
            return self.value(record)
        return {
            self._key(key): special.get(key, _unchanged if _is_structure(key, item) else self.value)(item)
            for key, item in record.items()
        }


def _unchanged(value: Any) -> Any:
    return value


def _is_structure(key: str, value: Any) -> bool:
    return key in _STRUCTURE and isinstance(value, str) and " " not in value


def _strings_in(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _strings_in(item, (*path, key))
    elif isinstance(value, str) and path[0] not in _STRUCTURE:
        yield path, value


def _spellings_of(secret: str) -> set[str]:
    """As it is, and as JSON, JSON inside JSON, a Python traceback or a URL would quote it."""
    in_json = {strict_json.dumps(secret)[1:-1], json.dumps(secret)[1:-1]}
    encoded = secret.encode(errors="replace")
    return {
        secret,
        *in_json,
        *(json.dumps(each)[1:-1] for each in in_json),
        repr(secret)[1:-1],
        quote(encoded),
        quote(encoded, safe=""),
        quote_plus(encoded),
    }


def _mask_spans(text: str, spans: list[Span]) -> str:
    if not spans:
        return text
    kept, at = [], 0
    for start, stop in spans:
        kept += [text[at:start], MASK]
        at = stop
    return "".join(kept) + text[at:]


def restore(typed: Any, shown: Any, stored: Any) -> Any:
    """Undo masking in an edit. The editor saw `shown` in place of `stored`, and submitted `typed`.

    Each part that is unchanged from `shown` gets its stored value back.
    """
    if strict_json.same(typed, shown):
        return stored
    if isinstance(typed, dict) and isinstance(shown, dict) and isinstance(stored, dict):
        return {
            key: restore(item, shown[key], stored[key]) if key in shown and key in stored else item
            for key, item in typed.items()
        }
    # In a list that has grown or shrunk, a mask cannot be matched to its item.
    if isinstance(typed, list) and isinstance(shown, list) and len(typed) == len(shown):
        return list(map(restore, typed, shown, stored))
    return typed
