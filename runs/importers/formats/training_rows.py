"""Rows of training files. The prompt and the preferred reply are the run; the other stays in its metadata."""

from runs.importers.chat import Conversation
from runs.importers.format import Format, storing
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import as_object, decoded, others


def read_openai_dpo(record: Json) -> Trajectory:
    conversation, request = Conversation(), as_object(record.get("input"), "input")
    conversation.add_all(request.get("messages"), "input.messages")
    conversation.add_all(record.get("preferred_output"), "preferred_output")
    return conversation.trajectory(others(request, "messages") | record, "input", "preferred_output")


def read_trl(record: Json) -> Trajectory:
    conversation, reply = Conversation(), "chosen" if "chosen" in record else "completion"
    for key, role in (("prompt", "user"), (reply, "assistant")):
        if _holds_messages(record.get(key)):
            conversation.add_all(record[key], key)
        # Some files repeat a plain prompt as the first message of `chosen`.
        elif record.get(key) and not (key == "prompt" and _starts_with_user(record.get(reply))):
            conversation.add({"role": role, "content": record[key]}, key)
    conversation.add_missing_system(record)
    read = (reply, "prompt") if conversation.turns and _holds_messages(record.get("prompt")) else (reply,)
    return conversation.trajectory(record, *read)


def _holds_messages(value: object) -> bool:
    held = decoded(value)
    return isinstance(held, list) and any(isinstance(item, dict) and "role" in item for item in held)


def _starts_with_user(value: object) -> bool:
    return _holds_messages(value) and any(
        isinstance(item, dict) and item.get("role") == "user" for item in decoded(value)[:2]
    )


def _is_trl(record: Json) -> bool:
    return "prompt" in record and ("completion" in record or "chosen" in record)


OPENAI_DPO = Format("openai-dpo", lambda record: "preferred_output" in record, storing(read_openai_dpo))
TRL = Format("trl", _is_trl, storing(read_trl))
