"""ShareGPT, as LLaMA-Factory and Hermes write it: `{"conversations": [{"from", "value"}]}`."""

from runs.importers.chat import Conversation
from runs.importers.format import Format, storing
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import as_name, decoded, objects_in, others, snake_case

KEYS = ("conversations", "conversation", "messages")


def detect(record: Json) -> bool:
    turns = record.get("messages")
    first = turns[0] if isinstance(turns, list) and turns else None
    return (
        "conversations" in record or "conversation" in record or (isinstance(first, dict) and "from" in first)
    )


def read(record: Json) -> Trajectory:
    conversation = Conversation()
    conversation.add_system(record.get("system"), "system")
    key = next((key for key in KEYS if key in record), KEYS[0])
    _add_turns(conversation, record.get(key), key)
    if conversation.lacks_reply and (chosen := record.get("chosen")):
        _add_turns(
            conversation, {"from": "gpt", "value": chosen} if isinstance(chosen, str) else chosen, "chosen"
        )
    conversation.add_missing_system(record)
    return conversation.trajectory(record, key, "system")


def _add_turns(conversation: Conversation, turns: object, key: str) -> None:
    for given, where in objects_in(turns, key):
        turn = snake_case(given)
        speaker, value = turn.get("from", turn.get("role")), turn.get("value", turn.get("content"))
        message = others(turn, "from", "value")
        if as_name(speaker).lower() in ("function_call", "tool_call"):
            calls = value if isinstance(value, list) else decoded(value)
            if not isinstance(calls, dict | list):
                raise Invalid(
                    'a call must be JSON like {"name": ..., "arguments": ...}', field=f"{where}.value"
                )
            conversation.add(message | {"role": "assistant", "content": "", "tool_calls": calls}, where)
            continue
        content = {"content": value} if turn.keys() & {"value", "content"} else {}
        conversation.add(message | {"role": speaker} | content, where)


FORMAT = Format("sharegpt", detect, storing(read))
