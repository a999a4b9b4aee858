"""Builds a conversation in OpenAI's chat form, in which each call has an id of its own."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, TypeVar

from runs.importers.times import time_in
from runs.protocol.chat import check_tools
from runs.protocol.dialects import is_bookkeeping, read_message, role_of
from runs.protocol.errors import Invalid
from runs.protocol.replies import join_bodies
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage, Trajectory
from runs.protocol.values import (
    as_name,
    as_number,
    as_object,
    decoded,
    first_of,
    objects_in,
    others,
    snake_case,
    usage_of,
)

T = TypeVar("T")

TIME_KEYS = ("timestamp", "created_at", "createdAt", "created", "create_time")
START_KEYS = ("started_at", "start_time", "startedAt", "startTime")
END_KEYS = ("ended_at", "end_time", "finished_at", "completed_at", "endedAt", "endTime")


class Conversation:
    def __init__(self) -> None:
        self.turns: list[ImportedMessage] = []
        self.warnings: list[str] = []
        self._bookkeeping: list[tuple[Json, str]] = []
        self._ids: set[str] = set()
        self._uses: Counter[str] = Counter()
        # Unanswered calls by the file's id, then by turn; and the last turn's, for results without an id.
        self._open: dict[str, list[deque[str]]] = defaultdict(list)
        self._latest: dict[str, str] = {}
        self._answered: set[str] = set()

    def add(self, message: Json, where: str, *, tags: bool = True) -> list[ImportedMessage]:
        """Add a message in any provider's form. With `tags`, Hermes's tags in text are calls and results."""
        if is_bookkeeping(message):
            self._bookkeeping.append((message, where))
            return []
        turns = read_message(message, where)
        if tags:
            turns = [untagged for turn in turns for untagged in self._untagged(turn, where)]
        at = _time_of(message)
        for turn in turns:
            turn.at = at
            self._read_weight(turn, message, where)
            self.append(turn)
        return turns

    def add_all(self, messages: Any, where: str) -> None:
        for message, at in objects_in(messages, where):
            self.add(message, at)

    def add_system(self, content: Any, where: str) -> None:
        if content:
            self.add({"role": "system", "content": content}, where)

    def add_missing_system(self, record: Json) -> None:
        """Put a system prompt that the record keeps beside its messages before them, unless they have one."""
        prompt = first_of(snake_case(record), "system", "system_prompt")
        has_one = any(turn.body["role"] in ("system", "developer") for turn in self.turns)
        if prompt and isinstance(prompt, str) and self.turns and not has_one:
            self.turns.insert(0, ImportedMessage({"role": "system", "content": prompt}))

    @property
    def lacks_reply(self) -> bool:
        return bool(self.turns) and self.turns[-1].body["role"] != "assistant"

    def optional(self, read: Callable[..., T], *args: Any, **kwargs: Any) -> T | None:
        """Read a field that a run can do without. A bad one gives None and a warning."""
        try:
            return read(*args, **kwargs)
        except Invalid as error:
            self.warnings.append(str(error))
            return None

    def optional_object(self, value: Any, where: str) -> Json:
        return self.optional(as_object, value, where) or {}

    def usage(self, counts: Any, where: str, **names: str) -> Json:
        """Read token and cost totals. `names` maps Sayso's names to the format's."""
        counts = snake_case(self.optional_object(counts, where))
        found = (self.optional(usage_of, counts, where, **{ours: theirs}) for ours, theirs in names.items())
        return {name: amount for each in found for name, amount in (each or {}).items()}

    def trajectory(self, record: Json, where: str, *read: str, **fields: Any) -> Trajectory:
        """Build the trajectory with the common fields. Keys not in `read` become metadata."""
        self._check_not_empty(where)
        rest = others(record, where, *read, "tools", "functions", "model", "reward")
        if isinstance(rest.get("metadata"), dict):
            rest = rest.pop("metadata") | rest
        if self._bookkeeping:
            rest["other_rows"] = [row for row, _ in self._bookkeeping]
        shared: Json = {
            "agent": as_name(rest.get("agent")),
            "model": as_name(record.get("model")),
            "tools": self.optional(tools_of, record.get("tools") or record.get("functions"), "tools"),
            "reward": self.optional(as_number, record.get("reward"), "reward"),
            "task_key": as_name(rest.get("task_id", rest.get("instance_id"))),
            "metadata": rest,
            "warnings": self.warnings,
            # A benchmark's row has the date of the issue that its task came from.
            "started_at": time_in(rest, *START_KEYS, *(() if "instance_id" in rest else TIME_KEYS)),
            "ended_at": time_in(rest, *END_KEYS),
        }
        for name in ("model", "tools", "reward"):
            if shared[name] in (None, "") and decoded(record.get(name)):
                rest[f"unread_{name}"] = record[name]
        return Trajectory(self.turns, **shared | fields)

    def _check_not_empty(self, where: str) -> None:
        if not self.turns:
            for row, at in self._bookkeeping:
                role_of(snake_case(row)["role"], f"{at}.role")
            raise Invalid("there are no messages", field=where)
        content_keys = ("content", "tool_calls", "reasoning_content", "refusal")
        if not any(turn.body.get(key) for turn in self.turns for key in content_keys):
            raise Invalid("every message is empty", field=where)

    def _read_weight(self, turn: ImportedMessage, message: Json, where: str) -> None:
        given = first_of(message, "weight", *["loss_weight"] if turn.body["role"] == "assistant" else [])
        if (weight := self.optional(as_number, given, f"{where}.weight")) is not None:
            turn.body["weight"] = int(bool(weight))
            turn.source = others(turn.source, "weight")

    def _untagged(self, turn: ImportedMessage, where: str) -> list[ImportedMessage]:
        body = turn.body
        if body["role"] == "assistant" and "tool_calls" not in body:
            text, held = _split_tags("tool_call", body["content"])
            calls = [decoded(call) for call in held]
            if calls and all(isinstance(call, dict) and as_name(call.get("name")) for call in calls):
                untagged = {"role": "assistant", "content": text, "tool_calls": calls}
                body |= read_message(untagged, where)[0].body
        elif body["role"] == "tool" or (body["role"] == "user" and self._latest):
            text, held = _split_tags("tool_response", body["content"])
            if held and not text:
                result = body | {"role": "tool", "tool_call_id": body.get("tool_call_id", "")}
                return [
                    ImportedMessage(result | {"content": each}, is_error=turn.is_error, source=turn.source)
                    for each in held
                ]
        return [turn]

    def append(self, turn: ImportedMessage) -> None:
        """Add a message that has been read already."""
        body = turn.body
        if body["role"] == "assistant":
            self._latest = {}
        for call in body.get("tool_calls", ()):
            call["id"] = self._open_call(call["id"], call["function"]["name"])
        if body["role"] == "tool":
            body["tool_call_id"] = self._answer_call(body["tool_call_id"], body.pop("name", ""))
        self.turns.append(turn)

    def _open_call(self, given: str, name: str) -> str:
        call_id = self._unique(given)
        if not (self._open[given] and self._open[given][-1][-1] in self._latest):
            self._open[given].append(deque())
        self._open[given][-1].append(call_id)
        self._latest[call_id] = name
        return call_id

    def _answer_call(self, given: str, name: str) -> str:
        """Pair a result with the nearest matching unanswered call. A result with no call is still kept."""
        call_id = (
            (self._by_id(given) if given else None) or self._by_order(given, name) or self._unique(given)
        )
        self._answered.add(call_id)
        return call_id

    def _by_id(self, given: str) -> str | None:
        turns = self._open[given]
        while turns:
            call_id = turns[-1].popleft()
            if not turns[-1]:
                turns.pop()
            if call_id not in self._answered:
                self._latest.pop(call_id, None)
                return call_id
        return None

    def _by_order(self, given: str, name: str) -> str | None:
        """If either side has no id, take the last turn's first unanswered call, preferring the same name."""
        if given:
            unnamed = self._open[""]
            return self._by_id("") if unnamed and unnamed[-1][-1] in self._latest else None
        named = (call_id for call_id, tool in self._latest.items() if tool == name)
        if call_id := (name and next(named, None)) or next(iter(self._latest), None):
            del self._latest[call_id]
        return call_id

    def _unique(self, given: str) -> str:
        call_id = given
        while not call_id or call_id in self._ids:
            self._uses[given] += 1
            call_id = f"{given}_{self._uses[given] + 1}" if given else f"call_{self._uses[given]}"
        self._ids.add(call_id)
        return call_id


def join_replies(pieces: list[ImportedMessage]) -> list[ImportedMessage]:
    """One message for the pieces that share a `reply_id`. The pieces are left as they are."""
    groups = ([pieces[at] for at in group] for group in group_replies(pieces))
    return [group[0] if len(group) == 1 else _joined(group) for group in groups]


def group_replies(pieces: list[ImportedMessage]) -> list[list[int]]:
    """The positions of each message's pieces."""
    groups: list[list[int]] = []
    reply: list[int] = []
    for at, piece in enumerate(pieces):
        first = pieces[reply[0]] if reply else None
        is_same = first and (piece.reply_id, piece.is_context) == (first.reply_id, first.is_context)
        # A reply's first call may be answered before its next is written.
        if piece.reply_id and is_same and (groups[-1] is reply or piece.body.get("tool_calls")):
            reply.append(at)
        else:
            groups.append([at])
            reply = reply if piece.body["role"] == "tool" else groups[-1]
    return groups


def _joined(pieces: list[ImportedMessage]) -> ImportedMessage:
    body = join_bodies([piece.body for piece in pieces])
    source = {key: value for piece in pieces for key, value in piece.source.items()}
    delegated = [child for piece in pieces for child in piece.delegated]
    return replace(pieces[0], body=body, source=source, delegated=delegated)


def _time_of(message: Json) -> datetime | None:
    extra = message.get("extra")  # mini-swe-agent's
    return time_in(message, *TIME_KEYS) or (time_in(extra, "timestamp") if isinstance(extra, dict) else None)


def tools_of(value: Any, where: str) -> list[Json] | None:
    """Definitions in OpenAI's form. A provider's own tools, which have no schema, stay as they are."""
    tools = []
    for tool, at in objects_in(value, where):
        if spec := as_object(tool.get("toolSpec"), f"{at}.toolSpec"):  # Bedrock's
            schema = as_object(spec.get("inputSchema"), f"{at}.toolSpec.inputSchema").get("json")
            tool = others(spec, "inputSchema") | {"parameters": schema}
        if "name" in tool and tool.get("type") in (None, "function", "custom"):
            function = {"parameters" if key == "input_schema" else key: item for key, item in tool.items()}
            tool = {"type": "function", "function": others(function, "type")}
        if "function" in tool:
            function = as_object(tool["function"], f"{at}.function")
            if "parameters" in function:
                function = function | {"parameters": decoded(function["parameters"])}
            tool = tool | {"function": function}
        tools.append(tool)
    check_tools(tools)
    return tools or None


def _split_tags(tag: str, content: Any) -> tuple[Any, list[str]]:
    """The text outside Hermes's tags, and what each pair of them holds."""
    pieces = re.split(f"</?{tag}>", content) if isinstance(content, str) else []
    if len(pieces) < 3 or len(pieces) % 2 == 0:
        return content, []
    return "".join(pieces[::2]).strip(), [piece.strip() for piece in pieces[1::2]]
