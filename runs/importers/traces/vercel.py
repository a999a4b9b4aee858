"""The AI SDK's older spans, whose attributes start with `ai.`. Its newer ones are GenAI spans."""

from runs.importers.traces import genai
from runs.importers.traces.otlp import RawSpan
from runs.importers.traces.spans import Kind, Reading
from runs.protocol.strict_json import Json
from runs.protocol.values import as_name, first_of, others

OPERATION = "ai.operationId"
AGENT_OPERATIONS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")


def read(raw: RawSpan, reading: Reading) -> None:
    attributes, span = raw.attributes, reading.span
    operation = as_name(attributes[OPERATION])
    if operation in AGENT_OPERATIONS:
        span.kind = Kind.AGENT
    elif operation.endswith((".doGenerate", ".doStream")):
        span.kind = Kind.MODEL
        _read_model_call(attributes, reading)
    elif operation == "ai.toolCall":
        span.kind = Kind.TOOL
        span.name = as_name(attributes.get("ai.toolCall.name"))
        span.call_id = as_name(attributes.get("ai.toolCall.id"))
        reading.set_call(attributes.get("ai.toolCall.args"), attributes.get("ai.toolCall.result"))
    span.agent = as_name(attributes.get("ai.telemetry.functionId"))


def _read_model_call(attributes: Json, reading: Reading) -> None:
    reading.span.name = as_name(first_of(attributes, "ai.response.model", "ai.model.id"))
    reading.span.finish_reason = as_name(attributes.get("ai.response.finishReason"))
    genai.read_usage(attributes, reading)
    reading.set_usage(
        input_tokens=first_of(attributes, "ai.usage.inputTokens", "ai.usage.promptTokens"),
        output_tokens=first_of(attributes, "ai.usage.outputTokens", "ai.usage.completionTokens"),
    )
    reading.set_tools(attributes.get("ai.prompt.tools"))
    written = {
        "content": first_of(attributes, "ai.response.text", "ai.response.object"),
        "reasoning_content": attributes.get("ai.response.reasoning"),
        "tool_calls": reading.objects(attributes.get("ai.response.toolCalls")) or None,
    }
    reply = [{"role": "assistant"} | others(written)] if others(written) else []
    reading.set_messages(reading.objects(attributes.get("ai.prompt.messages")), reply)
