"""Records that hold `messages` as a provider's API takes them. They differ only in their messages' parts."""

from typing import Any

from runs.importers.chat import Conversation
from runs.importers.format import Format, storing
from runs.importers.times import time_in
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import as_name, as_object, decoded, first_of, objects_in

REPLY_KEYS = ("response", "choices", "completion", "output", "reply", "chosen")
USAGE_NAMES = (("prompt_tokens", "completion_tokens"), ("input_tokens", "output_tokens"))


def read(record: Json) -> Trajectory:
    conversation = Conversation()
    conversation.add_system(record.get("system"), "system")
    conversation.add_all(record.get("messages"), "messages")
    conversation.add_missing_system(record)
    response = _add_reply(conversation, record)
    counts = conversation.optional_object(record.get("usage") or response.get("usage"), "usage")
    usage: Json = {}
    for given, written in USAGE_NAMES:
        usage |= conversation.usage(counts, "usage", input_tokens=given, output_tokens=written)
    if config := conversation.optional_object(record.get("toolConfig"), "toolConfig"):
        record = {"tools": config.get("tools")} | record
    trajectory = conversation.trajectory(record, "messages", "system", usage=usage)
    trajectory.ended_at = trajectory.ended_at or time_in(response, "created", "created_at")
    return trajectory


def _add_reply(conversation: Conversation, record: Json) -> Json:
    """Request logs keep the reply beside the prompt. Returns the provider's response, if there is one."""
    key = next((key for key in REPLY_KEYS if record.get(key)), None)
    if key is None or not conversation.lacks_reply:
        return {}
    held = decoded(record[key])
    response = {"choices": held} if key == "choices" else held if isinstance(held, dict) else {}
    output = response.get("output")
    if response.get("choices"):
        choice, where = next(objects_in(response["choices"], f"{key}.choices"))
        conversation.add({"role": "assistant"} | (as_object(choice.get("message"), where) or choice), where)
    elif message := first_of(output if isinstance(output, dict) else response, "message"):
        conversation.add(as_object(message, f"{key}.message"), f"{key}.message")
    elif "role" in response or any("role" in each for each in _objects(held)):
        prompt = _objects(decoded(record.get("messages")))
        repeats_prompt = isinstance(held, list) and held[: len(prompt)] == prompt
        conversation.add_all(held[len(prompt) :] if repeats_prompt else held, key)
    elif isinstance(record[key], dict):
        keys = ", ".join(response)[:100]
        raise Invalid(f"may hold the reply, in a form that is not understood (its keys: {keys})", field=key)
    else:
        conversation.add({"role": "assistant", "content": record[key]}, key)
    return response


def _is_anthropic(record: Json) -> bool:
    types = {as_name(part.get("type")).lower() for part in _parts(record)}
    return "messages" in record and (
        any(kind.endswith(("tool_use", "tool_result", "thinking")) for kind in types)
        or any("source" in part for part in _parts(record))
        or any("input_schema" in tool for tool in _objects(record.get("tools")))
        or bool(record.get("system"))
    )


def _is_converse(record: Json) -> bool:
    keys = {"text", "toolUse", "toolResult", "reasoningContent"}
    return any("type" not in part and keys & part.keys() for part in _parts(record))


def _is_ai_sdk(record: Json) -> bool:
    return any(as_name(part.get("type")).startswith(("tool-", "step-")) for part in _parts(record))


def _parts(record: Json) -> list[Json]:
    messages = _objects(record.get("messages"))
    return [part for message in messages for part in _objects(first_of(message, "parts", "content"))]


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


BEDROCK_CONVERSE = Format("bedrock-converse", _is_converse, storing(read))
AI_SDK = Format("ai-sdk", _is_ai_sdk, storing(read))
ANTHROPIC_MESSAGES = Format("anthropic-messages", _is_anthropic, storing(read))
OPENAI_CHAT = Format("openai-chat", lambda record: "messages" in record, storing(read))
