"""Hosted agents, run by `work()` inside the test's process."""

import sys
import uuid
from types import ModuleType

from django.conf import settings
from django.utils import timezone

from reviews.actions.answers import answer
from runs.models.blocks import with_data
from runs.protocol.answers import Answer
from runs.starting import start_agent
from runs.worker.sweep import expire_requests
from tests.support.runs import fresh, work


def host(monkeypatch, *agents):
    """Make these the agents of this process, as if SAYSO_AGENTS named a module with them."""
    module = ModuleType(f"agents_{uuid.uuid4().hex}")
    vars(module).update({f"agent_{number}": agent for number, agent in enumerate(agents)})
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(settings, "SAYSO_AGENTS", [module.__name__] if agents else [])


def run_agent(member, name, input="Refund order A-1042.", **fields):
    """Start a run and work until it waits or ends."""
    run = start_agent(name, by=member.caller, input=input, **fields)
    work()
    return fresh(run)


def blocks_of(run, kind):
    """The data of the run's blocks of one kind, in order."""
    return [block.data for block in with_data(run.blocks.filter(kind=kind).order_by("first_seq"))]


def tool_messages(run):
    return [message.body["content"] for message in run.messages.filter(role="tool").order_by("index")]


def pending(run):
    return run.requests.get(status="pending")


def decide(member, request, decision, **fields):
    """Answer, then work until the run waits or ends."""
    answer(request, Answer(decision=decision, **fields), by=member.caller)
    work()


def expire_now(request):
    type(request).objects.filter(pk=request.pk).update(expires_at=timezone.now())
    expire_requests()
    work()
