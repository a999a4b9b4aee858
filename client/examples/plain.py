"""A hand-written loop on the `openai` SDK, with a gated tool. The shop is a sample.

Needs SAYSO_URL, SAYSO_TOKEN, SAYSO_MODEL and OPENAI_API_KEY, and `pip install openai`.
"""

import json
import os

from openai import OpenAI

from sayso_client import Denied, Sayso

sayso = Sayso()
model = sayso.record(OpenAI())


@sayso.gate(risk="high")
def refund(order_id: str, amount: float) -> str:
    print(f"Refunding {amount:.2f} on {order_id}")
    return f"Refunded {amount:.2f}."


parameters = {"type": "object", "properties": {"order_id": {"type": "string"}, "amount": {"type": "number"}}}
tools = [{"type": "function", "function": {"name": "refund", "parameters": parameters}}]
messages = [{"role": "user", "content": "Refund 480 on order A-1042."}]

with sayso.run("billing", input=messages[0]["content"]) as run:
    while True:
        messages += [{"role": "user", "content": each.message} for each in run.guidance()]
        response = model.chat.completions.create(
            model=os.environ["SAYSO_MODEL"], messages=messages, tools=tools
        )
        reply = response.choices[0].message
        messages.append(reply)
        if not reply.tool_calls:
            print(reply.content)
            break
        for call in reply.tool_calls:
            try:
                result = refund(**json.loads(call.function.arguments))
                result = sayso.last_decision.explain(result)  # Tells the model of any edit.
            except Denied as denial:
                result = str(denial)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
