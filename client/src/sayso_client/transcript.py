"""A run's chat messages, and the tool calls that they name."""

import json
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from sayso_client.blocks import ToolCall
from sayso_client.encoding import Json, logger, without_none

if TYPE_CHECKING:
    from sayso_client.runs import BaseRun

Identity = tuple[str, str]


class Transcript:
    def __init__(self, run: "BaseRun") -> None:
        self.run = run
        self.calls: dict[str, ToolCall] = {}
        self.tool_names: set[str] = set()  # Every tool that a model was offered or that was called.
        self.last_reply_text: str | None = None
        self._recorded: list[Identity] = []
        self._last_reply_calls: list[ToolCall] = []
        self._model_and_tools: Json = {}

    def call(self, name: str, arguments: Any, call_id: str | None, **block_options: Any) -> ToolCall:
        """Return the open block of this tool call, or create one."""
        self.tool_names.add(name)
        known = self.calls.get(call_id or "")
        if known and known.name == name and not known.has_ended:
            return known
        call = ToolCall(self.run.reporter, name, arguments, call_id, **block_options)
        if call_id:
            self.calls[call_id] = call
        return call

    def restore(self, messages: list[Json], blocks: list[Json]) -> None:
        """Continue what another process stored, so that nothing is shown or recorded twice."""
        self._recorded = [identity(message) for message in messages]
        ended = {block["parent_id"] for block in blocks if block["kind"] == "tool_result"}
        for block in blocks:
            data = block["data"]
            if block["kind"] == "tool_use" and block["block_id"] not in ended and "call_id" in data:
                name, arguments = data.get("name", ""), data.get("arguments")
                self.call(name, arguments, data["call_id"], exists=True, block_id=block["block_id"])

    def claim(self, name: str, arguments: Json, given: Json) -> ToolCall:
        """Match a gated function's call to a tool call in the model's last reply, or create a new one."""
        unclaimed = [
            each
            for each in self._last_reply_calls
            if each.name == name and not (each.is_claimed or each.has_ended)
        ]
        matching = [each for each in unclaimed if each.arguments in (arguments, given)]
        # If several remain and none matches, a guess could attach the decision to the wrong call.
        call = (
            matching[0]
            if matching
            else unclaimed[0]
            if len(unclaimed) == 1
            else self.call(name, arguments, None)
        )
        call.is_claimed = True
        if call.arguments != arguments:
            call.patch({"arguments": arguments})
        return call

    def record_input(
        self, given: list[Json], *, model: str | None, tools: list[Json] | None, only_new: bool = False
    ) -> bool:
        """Record the new messages in a model's input. Return False if it is another conversation."""
        self.tool_names.update(tool["function"]["name"] for tool in tools or () if "function" in tool)
        for message in given:
            if message["role"] == "tool" and (call := self.calls.get(message.get("tool_call_id", ""))):
                call.result(message_text(message))
        if only_new and self._recorded:
            new: list[Json] | None = [message for message in given if message["role"] != "system"]
        else:
            new = self._unrecorded(given)
        if new is None:
            logger.info(
                "A model call that does not continue the run's conversation is shown but not recorded."
            )
            return False
        model_and_tools = without_none(model=model, tools=tools)
        changed = model_and_tools if model_and_tools != self._model_and_tools else {}
        self._model_and_tools = model_and_tools
        history = 0
        if not self._recorded:
            history = max(
                (index + 1 for index, each in enumerate(new) if each["role"] == "assistant"), default=0
            )
        self.append(new[:history], context=True)
        self.append(new[history:], **changed)
        return True

    def _unrecorded(self, given: list[Json]) -> list[Json] | None:
        if not self._recorded:
            return given
        identities = [identity(message) for message in given]
        positions = {each: index for index, each in enumerate(self._recorded) if each[0] == "assistant"}
        # Agents trim and summarise their history, so look for the latest reply that both sides hold.
        anchor = next(
            (index for index in reversed(range(len(given))) if identities[index] in positions), None
        )
        if anchor is not None:
            start, known = anchor + 1, Counter(self._recorded[positions[identities[anchor]] + 1 :])
        elif all(ours == theirs for ours, theirs in zip(self._recorded[:2], identities, strict=False)):
            start, known = 0, Counter(self._recorded)
        else:
            return None
        new = []
        for message, each in zip(given[start:], identities[start:], strict=True):
            known[each] -= 1
            if known[each] < 0:
                new.append(message)
        return new

    def record_reply(self, reply: Json, *, record: bool = True, block_id: str | None = None) -> None:
        """Show and record the model's reply. With `block_id`, its text is on the page already."""
        if block_id is None and (text := message_text(reply) or reply.get("refusal")):
            block_id = self.run.text(text).id
        calls = [
            self.call(call["function"]["name"], parse_arguments(call["function"]["arguments"]), call["id"])
            for call in reply.get("tool_calls") or ()
        ]
        if calls or record:
            self._last_reply_calls = calls
        if record:
            self.append([reply], block_ids=[block_id or self._block_of(reply)])

    def append(self, messages: list[Json], **fields: Any) -> None:
        if not messages:
            return
        self._recorded += map(identity, messages)
        for message in () if fields.get("context") else messages:
            if message["role"] == "assistant":
                self.last_reply_text = message_text(message) or None
        body = {"messages": messages, "block_ids": [self._block_of(message) for message in messages]}
        self.run.reporter.put("messages", body | fields)

    def _block_of(self, message: Json) -> str | None:
        if call := self.calls.get(message.get("tool_call_id", "")):
            return f"{call.id}-result"
        calls = [
            self.calls[each["id"]] for each in message.get("tool_calls") or () if each["id"] in self.calls
        ]
        return calls[0].id if calls else None


def identity(message: Json) -> Identity:
    """A key that stays the same when an agent sends a message back in a slightly different shape."""
    calls = " ".join(call["id"] for call in message.get("tool_calls") or ())
    return message["role"], calls or message.get("tool_call_id") or message_text(message).strip()


def message_text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)


def parse_arguments(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text or "{}")
    return text


def function_call(call_id: str, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def function_tool(name: str, description: str | None, parameters: Json) -> Json:
    function = without_none(name=name, description=description, parameters=parameters)
    return {"type": "function", "function": function}
