"""The demo's user, rule and sample runs."""

import time

from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection

from agentsite.demo import coder, coding_agent, evals, screening, shop
from reviews.actions.rules import RuleDraft, create_rule
from runs.actions.members import create_first_admin, ensure_project
from runs.models import Caller, Invocation, State
from runs.models.invocations import UNFINISHED
from runs.starting import start_agent
from runs.workspace.errors import Unusable
from runs.workspace.sandbox import check_sandbox

USERNAME = "demo"
SIGN_IN_WAIT_SECONDS = 15

FIRST_RUNS = [
    ("support", "The bulb in order A-1017 was broken in its box."),
    ("analyst", "What sold best this week?"),
]
MAIN_RUN = (
    "support",
    "The lamp in order A-1042 arrived with a cracked base. The chair is fine. Can I get my money back?",
)
LATER_RUNS = [
    ("support", "The throw in order A-1029 has a hole. Refund or replace it, whichever is easier."),
    ("ops", "The disk is filling up. Clear out the old logs."),
    ("ops", "Checkout keeps timing out. Raise its limit."),
    ("reporting", "Put together the weekly report on sales and refunds."),
]


def add_coder() -> str:
    """Add the coding agent if its sandbox can start. Otherwise, return a line that says why not."""
    try:
        check_sandbox(coder.workspace)
    except Unusable as error:
        return f"The coding task is left out. {error}\n"
    settings.SAYSO_AGENTS.append(coder.__name__)
    if not coder.FOLDER.exists():
        coder.reset_project()
    return ""


def prepare() -> User:
    if user := User.objects.filter(username=USERNAME).first():
        screening.follow_model(Caller.system(ensure_project(), USERNAME))
        return user
    user = create_first_admin(USERNAME, None)
    small_refunds = {
        "name": "Sample: refunds under 20",
        "tool": "refund",
        "effect": "allow",
        "when": [{"path": "amount", "op": "gte", "value": 0}, {"path": "amount", "op": "lt", "value": 20}],
    }
    by = Caller.system(ensure_project(), USERNAME)
    create_rule(RuleDraft.model_validate(small_refunds), by=by)
    coding_agent.allow_reading(by)
    screening.set_up(by)
    evals.set_up(by)
    return user


def start_runs(visitor: User) -> None:
    """Start the sample runs, unless earlier ones are unfinished. Then play the coding agent."""
    if not Invocation.objects.filter(state__in=UNFINISHED).exists():
        _start_samples(visitor)
    project = ensure_project()
    while coding_agent.collect_answers(project):
        time.sleep(1)
    connection.close()


def _start_samples(visitor: User) -> None:
    """The main run waits for the sign-in."""
    shop.restock()
    by = Caller.system(ensure_project(), "sample customer")
    for agent, task in FIRST_RUNS:
        start_agent(agent, input=task, by=by)
    deadline = time.monotonic() + SIGN_IN_WAIT_SECONDS
    while time.monotonic() < deadline and User.objects.get(pk=visitor.pk).last_login == visitor.last_login:
        time.sleep(0.2)
    main_run = start_agent(MAIN_RUN[0], input=MAIN_RUN[1], by=by)
    while Invocation.objects.filter(id=main_run.id, state__in=(State.QUEUED, State.RUNNING)).exists():
        time.sleep(0.2)
    if coder.__name__ in settings.SAYSO_AGENTS:
        coder.reset_project()
        start_agent("coder", input=coder.TASK, by=by)
    for agent, task in LATER_RUNS:
        start_agent(agent, input=task, by=by)
        time.sleep(1)
    coding_agent.ask(by.project)
    screening.ask_routine_call(by.project)
