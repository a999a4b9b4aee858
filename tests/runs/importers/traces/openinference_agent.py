"""A loop on the openai SDK, traced by OpenInference. The shop is a sample."""

import json
import os

import openai
from openinference.instrumentation import using_session
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
OpenAIInstrumentor().instrument(tracer_provider=provider)

schema = {"type": "object", "properties": {"order_id": {"type": "string"}}}
tools = [{"type": "function", "function": {"name": "lookup", "parameters": schema}}]
messages = [
    {"role": "system", "content": "You handle refunds."},
    {"role": "user", "content": "What did order A-1042 cost?"},
]
with using_session("ticket-7"), provider.get_tracer("shop").start_as_current_span("handle ticket"):
    while messages[-1]["role"] != "assistant":
        completion = openai.chat.completions.create(
            model=os.environ["SAYSO_MODEL"], messages=messages, tools=tools
        )
        reply = completion.choices[0].message
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls or ():
            order = json.loads(call.function.arguments) | {"total": 48}
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(order)})
