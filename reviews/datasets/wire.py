"""Messages in the form that trainers need: no nulls, no extra fields, and unique call ids."""

from copy import copy

from reviews.datasets.report import Unusable
from reviews.labelling import chat
from runs.protocol import strict_json
from runs.protocol.strict_json import Json


class Writer:
    """Writes the messages of one row, in order. TRL takes arguments as objects; OpenAI, as strings."""

    def __init__(self, *, for_openai: bool) -> None:
        self.for_openai = for_openai
        self.is_branch = False
        self.used: set[str] = set()
        self.unanswered: list[tuple[str, str]] = []  # Each call's id as stored, and as written.

    def branch(self) -> "Writer":
        """For one of two continuations of what has been written."""
        other = copy(self)
        other.is_branch = True
        other.used, other.unanswered = set(self.used), list(self.unanswered)
        return other

    def write(self, messages: list[Json]) -> list[Json]:
        return [self._message(message) for message in messages]

    def _message(self, message: Json) -> Json:
        role, has_media = message["role"], chat.has_media(message)
        if has_media and not (self.for_openai and role == "user"):
            raise Unusable("rows with an image or other media")
        written = {
            "role": "system" if role == "developer" and not self.for_openai else role,
            "content": message["content"] if has_media else chat.message_text(message),
        }
        reasoning = message.get("reasoning_content")
        if reasoning and isinstance(reasoning, str) and not self.for_openai:
            written["reasoning_content"] = reasoning
        if calls := chat.calls_in(message):
            self.unanswered = []
            written["tool_calls"] = [self._call(call) for call in calls]
        if role == "tool":
            written["tool_call_id"] = self._result_id(str(message.get("tool_call_id") or ""))
        return written

    def _call(self, call: chat.Call) -> Json:
        call_id = call.id or "call"
        while call_id in self.used:
            call_id = f"{call_id}_{len(self.used) + 1}"
        self.used.add(call_id)
        self.unanswered.append((call.id, call_id))
        if call.arguments is None:
            raise Unusable("rows with a call whose arguments are not a JSON object")
        if self.for_openai:
            # Both sides of a pair are spelt alike, or a trainer would learn to prefer an edit's spacing.
            arguments = call.arguments if self.is_branch else call.raw_arguments
            return chat.Call(call_id, call.name, arguments).as_json()
        function = {"name": call.name, "arguments": call.arguments}
        return {"id": call_id, "type": "function", "function": function}

    def _result_id(self, stored_id: str) -> str:
        for position, (stored, _) in enumerate(self.unanswered):
            if stored_id in (stored, ""):
                return self.unanswered.pop(position)[1]
        if self.for_openai:
            raise Unusable("rows with a result that answers no call")
        return stored_id


def as_text(messages: list[Json]) -> str:
    """For `steps`, whose columns are plain text."""
    if any(map(chat.has_media, messages)):
        raise Unusable("rows with an image or other media")
    return "\n\n".join(f"{message['role']}: {_text_with_calls(message)}" for message in messages)


def _text_with_calls(message: Json) -> str:
    calls = [f"{call.name}({call.as_json()['function']['arguments']})" for call in chat.calls_in(message)]
    return "\n".join(filter(None, [chat.message_text(message), *calls]))


def tools_as_text(tools: list[Json]) -> str:
    return f"tools: {strict_json.dumps(tools)}\n\n" if tools else ""
