"""Sets the demo's agents to work."""

import time

from django.contrib.auth.models import User
from django.db import connection

from agentsite.demo import shop
from reviews.actions.rules import RuleDraft, create_rule
from runs.actions.members import create_first_admin, ensure_project
from runs.models import Caller, Invocation, State
from runs.models.invocations import UNFINISHED
from runs.starting import start_agent

USERNAME = "demo"
PATIENCE_SECONDS = 15

WARM_UP = [
    ("support", "The bulb in order A-1017 was broken in its box."),
    ("analyst", "What sold best this week?"),
]
STORY = (
    "support",
    "The lamp in order A-1042 arrived with a cracked base. The chair is fine. Can I get my money back?",
)
OTHERS = [
    ("support", "The throw in order A-1029 has a hole. Refund or replace it, whichever is easier."),
    ("ops", "The disk is filling up. Clear out the old logs."),
    ("ops", "Checkout keeps timing out. Raise its limit."),
    ("reporting", "Put together the weekly report on sales and refunds."),
]


def prepare() -> User:
    if user := User.objects.filter(username=USERNAME).first():
        return user
    user = create_first_admin(USERNAME, None)
    small = {
        "name": "Sample: refunds under 20",
        "tool": "refund",
        "effect": "allow",
        "when": [{"path": "amount", "op": "gte", "value": 0}, {"path": "amount", "op": "lt", "value": 20}],
    }
    create_rule(RuleDraft.model_validate(small), by=Caller.system(ensure_project(), USERNAME))
    return user


def play(visitor: User) -> None:
    """Begin afresh, unless runs of an earlier start are still waiting. The story waits for its audience."""
    if Invocation.objects.filter(state__in=UNFINISHED).exists():
        return
    shop.restock()
    by = Caller.system(ensure_project(), "sample customer")
    for agent, task in WARM_UP:
        start_agent(agent, input=task, by=by)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline and User.objects.get(pk=visitor.pk).last_login == visitor.last_login:
        time.sleep(0.2)
    story = start_agent(STORY[0], input=STORY[1], by=by)
    while Invocation.objects.filter(id=story.id, state__in=(State.QUEUED, State.RUNNING)).exists():
        time.sleep(0.2)
    for agent, task in OTHERS:
        start_agent(agent, input=task, by=by)
        time.sleep(1)
    connection.close()
