"""Spans in OpenTelemetry's GenAI conventions, which pydantic-ai and the AI SDK follow."""

from typing import Any

from runs.importers.traces.otlp import RawSpan
from runs.importers.traces.spans import Kind, Reading, unflattened
from runs.protocol.gaps import Gap
from runs.protocol.strict_json import Json
from runs.protocol.values import as_name, as_text, decoded, first_of, others

MODEL_OPERATIONS = ("chat", "generate_content", "text_completion")
DETAILS_EVENT = "gen_ai.client.inference.operation.details"


def read(raw: RawSpan, reading: Reading) -> None:
    attributes, span = raw.attributes, reading.span
    operation = as_name(first_of(attributes, "gen_ai.operation.name", "llm.request.type"))
    span.agent = as_name(attributes.get("gen_ai.agent.name"))
    if operation in MODEL_OPERATIONS:
        span.kind = Kind.MODEL
        for name, details in raw.events:
            attributes = details | attributes if name == DETAILS_EVENT else attributes
        _read_model_call(attributes, reading)
    elif operation == "execute_tool" or (not operation and "gen_ai.tool.name" in attributes):
        span.kind = Kind.TOOL
        span.name = as_name(attributes.get("gen_ai.tool.name")) or raw.name.removeprefix("execute_tool ")
        span.call_id = as_name(attributes.get("gen_ai.tool.call.id"))
        reading.set_call(
            first_of(attributes, "gen_ai.tool.call.arguments", "tool_arguments"),
            first_of(attributes, "gen_ai.tool.call.result", "tool_response"),
        )
    elif operation == "invoke_agent" or (not operation and "agent_name" in attributes):
        span.kind, span.agent = Kind.AGENT, span.agent or as_name(attributes.get("agent_name"))
        read_usage(attributes, reading)


def read_usage(attributes: Json, reading: Reading) -> None:
    reading.set_usage(
        input_tokens=first_of(attributes, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        output_tokens=first_of(attributes, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
        cost=first_of(attributes, "operation.cost", "gen_ai.usage.cost"),
    )


def _read_model_call(attributes: Json, reading: Reading) -> None:
    span = reading.span
    span.name = as_name(first_of(attributes, "gen_ai.response.model", "gen_ai.request.model"))
    reasons = attributes.get("gen_ai.response.finish_reasons")
    span.finish_reason = as_name(reasons[0] if isinstance(reasons, list) and reasons else reasons)
    read_usage(attributes, reading)
    reading.set_tools(attributes.get("gen_ai.tool.definitions"))
    if flattened := unflattened(attributes, "gen_ai.prompt"):
        replies = unflattened(attributes, "gen_ai.completion")[:1]
        reading.set_messages(list(map(_flattened_message, flattened)), list(map(_flattened_message, replies)))
        return
    instructions = attributes.get("gen_ai.system_instructions")
    if isinstance(instructions, str) and not instructions.startswith("[{") and decoded(instructions) != []:
        instructions = [{"type": "text", "content": instructions}]
    system = [{"role": "system", "parts": parts}] if (parts := reading.objects(instructions)) else []
    given = system + reading.objects(attributes.get("gen_ai.input.messages"))
    reply = reading.objects(attributes.get("gen_ai.output.messages"))[:1]  # Any others are further choices.
    if any(part.get("type") == "text" and "content" not in part for part in _parts_of(given + reply)):
        reading.note(Gap.NO_CONTENT)  # With content off, pydantic-ai still lists the parts.
    reading.set_messages(list(map(chat_message, given)), list(map(chat_message, reply)))


def _parts_of(messages: list[Json]) -> list[Json]:
    lists = (message["parts"] for message in messages if isinstance(message.get("parts"), list))
    return [part for parts in lists for part in parts if isinstance(part, dict)]


def chat_message(message: Json) -> Json:
    """A GenAI message in a form that `read_message` takes. It knows text, reasoning, calls and results."""
    parts = message.get("parts")
    return message | {"parts": list(map(_part, parts))} if isinstance(parts, list) else message


def _part(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    kind, media_type = part.get("type"), as_name(first_of(part, "mime_type", "media_type"))
    is_image = part.get("modality") == "image" or media_type.startswith("image/") or kind == "image-url"
    if kind in ("blob", "binary") and is_image and isinstance(part.get("content"), str):
        return {"type": "image_url", "image_url": {"url": f"data:{media_type};base64,{part['content']}"}}
    if kind in ("uri", "image-url") and is_image:
        return {"type": "image_url", "image_url": {"url": as_text(first_of(part, "uri", "url"))}}
    if kind in ("blob", "uri"):
        return {"type": "file", "file": others(part, "type")}
    if kind == "compaction":
        return {"type": "text", "text": as_text(part.get("content"))}
    if kind == "server_tool_call":
        return {"arguments": part.get(kind)} | others(part, kind)
    if kind == "server_tool_call_response":
        return {"response": part.get(kind)} | others(part, kind)
    return part


def _flattened_message(fields: Json) -> Json:
    """OpenLLMetry's form, from before the conventions had `gen_ai.input.messages`."""
    content = fields.get("content")
    parts = decoded(content) if fields.get("role") != "tool" else None
    has_parts = isinstance(parts, list) and parts and all(isinstance(p, dict) and "type" in p for p in parts)
    return {
        "role": fields.get("role") or "assistant",
        "content": parts if has_parts else content,
        "tool_calls": unflattened(fields, "tool_calls"),
        "tool_call_id": fields.get("tool_call_id"),
    }
