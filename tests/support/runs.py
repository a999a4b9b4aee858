"""Runs and requests, made through the actions."""

import threading
from concurrent.futures import ThreadPoolExecutor

from django.db import connection, transaction

from runs.actions.locks import lock
from runs.actions.requests import Question, open_request
from runs.actions.runs import start_run
from runs.models import Driver, Invocation, State
from runs.tasks import advance

REFUND_SCHEMA = {
    "type": "object",
    "properties": {"order_id": {"type": "string"}, "amount": {"type": "number", "exclusiveMinimum": 0}},
    "required": ["order_id", "amount"],
    "additionalProperties": False,
}


def external_run(member, agent="billing", input="Refund order A-1042.", **fields):
    return start_run(agent, Driver.EXTERNAL, by=member.caller, input=input, **fields)


def ask(run, hitl_type="permission", **fields):
    """Open a request; by default, for a refund of 480."""
    if hitl_type == "permission":
        refund = {"tool_name": "refund", "arguments": {"order_id": "A-1042", "amount": 480.0}}
        fields = refund | ({} if "tool_name" in fields else {"schema": REFUND_SCHEMA}) | fields
    with transaction.atomic():
        return open_request(lock(run), Question(hitl_type=hitl_type, **fields))


def work():
    """Be the worker until nothing is queued. Drivers use threads: ask for `transactional_db`."""
    while queued := Invocation.objects.filter(state=State.QUEUED).order_by("queued_at").first():
        advance(str(queued.id))


def fresh(row):
    return type(row).objects.get(pk=row.pk)


def at_once(*functions):
    """Call each in its own thread, all released together. Returns what each returned or raised."""
    barrier = threading.Barrier(len(functions))

    def call(function):
        barrier.wait()
        try:
            return function()
        except Exception as error:
            return error
        finally:
            connection.close()

    with ThreadPoolExecutor(len(functions)) as pool:
        return list(pool.map(call, functions))
