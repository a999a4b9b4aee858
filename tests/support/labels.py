"""Scripted conversations, decisions and labels, and reading exports back."""

import json

from django.db import transaction

from reviews.actions.answers import answer
from runs.actions.locks import lock
from runs.actions.messages import append_messages
from runs.models import Via
from runs.protocol.answers import Answer
from tests.support.runs import REFUND_SCHEMA, ask, external_run

LOOKUP_SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}


def tools_of(**schemas):
    return [
        {"type": "function", "function": {"name": name, "parameters": each}} for name, each in schemas.items()
    ]


TOOLS = tools_of(look_up=LOOKUP_SCHEMA, refund=REFUND_SCHEMA)


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def calls(name, call_id="c1", /, **arguments):
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def result(text, call_id="c1"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def recorded(member, messages, tools=TOOLS, **fields):
    run = external_run(member, input=messages[0]["content"], tools=tools, **fields)
    with transaction.atomic():
        append_messages(lock(run), messages)
    return run


def refund_run(member, order="A-1", amount=480, **fields):
    """Its steps are messages 1 (a look-up), 3 (a refund) and 5 (the reply)."""
    messages = [
        user(f"The lamp in order {order} is broken."),
        calls("look_up", order_id=order),
        result("lamp 129.50, chair 350.50"),
        calls("refund", "c2", order_id=order, amount=amount),
        result("Refunded.", "c2"),
        says(f"I refunded {amount}."),
    ]
    return recorded(member, messages, **fields)


def request_for(run, index, position=0, **fields):
    """Ask about a recorded call, as an external agent does: by the call's id."""
    call = run.messages.get(index=index).body["tool_calls"][position]
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    return ask(run, tool_name=name, tool_call_id=call["id"], arguments=arguments, **fields)


def rule_on(request, member, decision, via=Via.PERSON, **fields):
    return answer(request, Answer(decision=decision, **fields), by=member.caller, via=via)


def label(member, run, index=None, **fields):
    response = member.api.post(
        "/annotations", {"invocation_id": str(run.id), "message_index": index, **fields}
    )
    assert response.status_code == 201, response.content
    return response.json()


def exported(admin, format, **options):
    response = admin.api.get(f"/exports/{format}", options)
    assert response.status_code == 200, response.content
    return response.getvalue()


def rows(admin, format, **options):
    return [json.loads(line) for line in exported(admin, format, **options).splitlines()]


def report(admin, format, **options):
    return admin.api.get(f"/exports/{format}/report", options).json()


def arguments_in(messages):
    return messages[0]["tool_calls"][0]["function"]["arguments"]
