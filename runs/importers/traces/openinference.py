"""Spans in OpenInference's conventions, which flatten each message into several attributes."""

from typing import Any

from runs.importers.traces.otlp import RawSpan
from runs.importers.traces.spans import Kind, Reading, is_hidden, unflattened
from runs.protocol.gaps import Gap
from runs.protocol.strict_json import Json
from runs.protocol.values import as_name, as_text, decoded, first_of, others

KIND = "openinference.span.kind"


def recognises(attributes: Json) -> bool:
    """A span that had too many attributes may have lost its kind."""
    if KIND in attributes:
        return "gen_ai.input.messages" not in attributes or _has_messages(attributes)
    return _has_messages(attributes)


def _has_messages(attributes: Json) -> bool:
    return any(name.startswith(("llm.input_messages.", "llm.output_messages.")) for name in attributes)


def read(raw: RawSpan, reading: Reading) -> None:
    attributes, span = raw.attributes, reading.span
    kind, metadata = as_name(attributes.get(KIND, "LLM")).upper(), _object(attributes.get("metadata"))
    span.agent = as_name(attributes.get("agent.name") or metadata.get("lc_agent_name"))
    if kind == "LLM":
        span.kind = Kind.MODEL
        _read_model_call(raw, reading)
    elif kind == "TOOL":
        span.kind = Kind.TOOL
        _read_tool_call(raw, reading)
    # LangGraph's instrumentation calls any node an agent if its name has that word, and a node is one step.
    elif kind == "AGENT" and "langgraph_node" not in metadata:
        span.kind, span.agent = Kind.AGENT, span.agent or raw.name


def _object(value: Any) -> Json:
    return parsed if isinstance(parsed := decoded(value), dict) else {}


def _read_model_call(raw: RawSpan, reading: Reading) -> None:
    attributes, span = raw.attributes, reading.span
    span.name = as_name(attributes.get("llm.model_name"))
    span.finish_reason = as_name(attributes.get("llm.finish_reason"))
    reading.set_usage(
        input_tokens=attributes.get("llm.token_count.prompt"),
        output_tokens=attributes.get("llm.token_count.completion"),
        cost=attributes.get("llm.cost.total"),
    )
    reading.set_tools([tool.get("tool.json_schema") for tool in unflattened(attributes, "llm.tools")])
    request, response = (_body(attributes, side, reading) for side in ("input", "output"))
    given = [_message(each) for each in unflattened(attributes, "llm.input_messages")]
    reply = [_message(each) for each in unflattened(attributes, "llm.output_messages")]
    choices = response["choices"] if isinstance(response.get("choices"), list) else []
    if raw.dropped_attributes:
        # The provider's own request and response are one attribute each, and often survive.
        messages = request.get("messages")
        if isinstance(messages, list) and all(isinstance(each, dict) and "role" in each for each in messages):
            given = messages or given
        if choices and (message := _object(_object(choices[0]).get("message"))):
            reply = [message]
        usage = _object(response.get("usage"))
        reading.set_usage(
            input_tokens=usage.get("prompt_tokens"), output_tokens=usage.get("completion_tokens")
        )
    reading.set_messages(given, reply[:1] if choices else reply)


def _body(attributes: Json, side: str, reading: Reading) -> Json:
    """The raw request or response. If a length limit cut any message, it also cut this, which is longer."""
    text = attributes.get(f"{side}.value")
    value = decoded(text)
    is_json = attributes.get(f"{side}.mime_type") == "application/json"
    if is_json and isinstance(value, str) and value.startswith(("{", "[")) and not is_hidden(value):
        reading.note(Gap.CUT_SHORT)
    return value if isinstance(value, dict) else {}


def _message(fields: Json) -> Json:
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments"),
        }
        for call in unflattened(fields, "message.tool_calls")
    ]
    if not calls and (name := fields.get("message.function_call_name")):
        calls = [{"name": name, "arguments": fields.get("message.function_call_arguments_json")}]
    parts = [part for each in unflattened(fields, "message.contents") if (part := _part(each))]
    call_id = fields.get("message.tool_call_id")
    message = {
        "role": "tool" if call_id and not calls else fields.get("message.role"),
        "content": parts or fields.get("message.content") or "",
        "tool_calls": calls,
        "tool_call_id": call_id,
    }
    return others(message)


def _part(fields: Json) -> Json | None:
    kind, text = fields.get("message_content.type"), fields.get("message_content.text")
    if url := fields.get("message_content.image.image.url"):
        return {"type": "image_url", "image_url": {"url": as_text(url)}}
    if kind == "tool_use" or (kind in ("text", "reasoning") and text is None):
        return None  # The calls are listed beside the content.
    return {"type": kind or "text", "text": text} if text is not None else {"type": kind}


def _read_tool_call(raw: RawSpan, reading: Reading) -> None:
    attributes, span = raw.attributes, reading.span
    span.name = as_name(attributes.get("tool.name")) or raw.name
    span.call_id = as_name(first_of(attributes, "tool.id", "tool_call.id"))
    output = attributes.get("output.value")
    written = _object(output)
    if written.get("type") == "tool" and (message := _object(written.get("data"))):  # LangChain's.
        output, span.call_id = message.get("content"), as_name(message.get("tool_call_id"))
        if message.get("status") == "error":
            span.error = span.error or as_text(output)
    reading.set_call(attributes.get("input.value"), output)
