"""Queries over a thread's messages in AG-UI form."""

from collections.abc import Collection
from typing import Any

from runs.agui.chat import parsed_arguments
from runs.protocol import strict_json
from runs.protocol.strict_json import Json

SERVER_CONFIRMATION = "confirm_changes"


def latest_call(messages: list[Json], call_id: str) -> tuple[Json | None, Json | None]:
    """The last call with this id, and the tool message that answers it. Models do reuse ids."""
    result = None
    for message in reversed(messages):
        if message["role"] == "tool" and message["toolCallId"] == call_id:
            result = message
        for call in message.get("toolCalls", ()):
            if call["id"] == call_id:
                return call, result
    return None, result


def whole_steps(messages: list[Json]) -> list[Json]:
    """The messages up to the last tool result after which no call is left unanswered."""
    unanswered: set[str] = set()
    end = 0
    for position, message in enumerate(messages, 1):
        unanswered.update(call["id"] for call in message.get("toolCalls", ()))
        if message["role"] == "tool":
            unanswered.discard(message["toolCallId"])
            end = end if unanswered else position
    return messages[:end]


def unanswered_calls(messages: list[Json]) -> list[Json]:
    calls: dict[str, Json] = {}
    for message in messages:
        for call in message.get("toolCalls", ()):
            calls.pop(call["id"], None)
            calls[call["id"]] = call
        if message["role"] == "tool":
            calls.pop(message["toolCallId"], None)
    return list(calls.values())


def open_calls(messages: list[Json]) -> list[Json]:
    return unanswered_calls(since_last_user_message(messages))


def since_last_user_message(messages: list[Json]) -> list[Json]:
    start = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=0)
    return messages[start:]


def find_call(calls: list[Json], name: str | None, arguments: Json | None) -> Json | None:
    """For interrupts that describe a call and do not give its id."""
    alike = (call for call in calls if call["function"]["name"] == name and has_arguments(call, arguments))
    return next(alike, None)


def has_arguments(call: Json, stated: Json | None) -> bool:
    """Whether an interrupt that states these arguments is about this call as the model wrote it."""
    arguments = parsed_arguments(call)
    return strict_json.same(arguments, stated) or strict_json.same(_as_langgraph_reports(arguments), stated)


def _as_langgraph_reports(value: Any) -> Any:
    """LangGraph's adapter drops these two keys from an interrupt at any depth, though the tool gets them."""
    if isinstance(value, dict):
        kept = (key for key in value if key not in ("config", "runtime"))
        return {key: _as_langgraph_reports(value[key]) for key in kept}
    return [_as_langgraph_reports(item) for item in value] if isinstance(value, list) else value


def is_server_confirmation(call: Json) -> bool:
    """Microsoft Agent Framework adds such a call to the model's turn, to make a front end show a dialog."""
    if call["function"]["name"] != SERVER_CONFIRMATION:
        return False
    return {"function_name", "function_call_id", "steps"} <= (parsed_arguments(call) or {}).keys()


def without_confirmations(messages: list[Json], keep: Collection[str | None] = ()) -> list[Json]:
    """Remove the server's confirmation calls and their results, except calls whose id is in `keep`."""
    dropped: set[str] = set()
    left = []
    for message in messages:
        calls = message.get("toolCalls", ())
        dropped |= {call["id"] for call in calls if is_server_confirmation(call) and call["id"] not in keep}
        kept = [call for call in calls if call["id"] not in dropped]
        if len(kept) < len(calls):
            message = {key: value for key, value in message.items() if key != "toolCalls"}
            if kept or message.get("content"):
                left.append(message | ({"toolCalls": kept} if kept else {}))
        elif message.get("toolCallId") not in dropped:
            left.append(message)
    return left
