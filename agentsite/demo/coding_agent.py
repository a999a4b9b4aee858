"""A pretend coding agent. It asks what a real one's hook would ask, and never runs any of it."""

from contextlib import suppress

from django.db import transaction

from reviews.actions.rule_presets import preset_rules
from reviews.actions.rules import RuleDraft, create_rule
from runs.actions.locks import lock, save_run
from runs.actions.requests import Question
from runs.external import requests
from runs.external.reports import start_external
from runs.models import Caller, HitlRequest, Invocation, Project, Status
from runs.models.access import AGENT
from runs.models.invocations import UNFINISHED
from runs.protocol import state_keys
from runs.protocol.answers import RequestType
from runs.protocol.errors import Refused
from runs.protocol.strict_json import Json

NAME, TOKEN_NAME, FOLDER = "coding-agent", "sample laptop", "/home/demo/shop"
TASK = "A large discount makes the total negative. Fix it."
PATCH = """*** Begin Patch
*** Update File: checkout/totals.py
@@ def total(items, discount):
     subtotal = sum(item.price for item in items)
-    return subtotal - discount
+    return max(subtotal - discount, 0)
*** End Patch
"""
CALLS: list[tuple[str, Json]] = [
    ("Bash", {"command": "git status && rg -n discount checkout | head -20"}),
    ("apply_patch", {"command": PATCH}),
    ("Bash", {"command": "git diff --stat && pytest -q && rm -rf data/ && git push origin main"}),
    ("Bash", {"command": "python"}),
]


def allow_reading(by: Caller) -> None:
    rule = next(each for each in preset_rules("coding") if each["tool"] == "Bash")
    create_rule(RuleDraft.model_validate(rule | {"name": "Sample: commands that only read"}), by=by)


@transaction.atomic
def ask(project: Project, task: str = TASK, calls: list[tuple[str, Json]] = CALLS) -> Invocation:
    """The run ends by itself once each of its requests is finished."""
    by = Caller(project, TOKEN_NAME, AGENT)
    run = start_external(NAME, by=by, input=task)
    for tool, arguments in calls:
        question = Question(
            hitl_type=RequestType.PERMISSION, tool_name=tool, arguments=arguments, data={"cwd": FOLDER}
        )
        requests.ask(question, run, by=by, check_name=lambda name, by: None)
    run = lock(run)
    run.driver_state[state_keys.ENDING] = {}
    save_run(run, "driver_state")
    return run


def collect_answers(project: Project) -> bool:
    """Act on the answers so far, also to requests from before a restart. False once its runs have ended."""
    by = Caller(project, TOKEN_NAME, AGENT)
    of_open_runs = project.requests.filter(invocation__state__in=UNFINISHED, **by.reach("invocation__"))
    for hitl_request in of_open_runs.exclude(status=Status.PENDING).filter(finished_at=None):
        with suppress(Refused):  # Somebody may withdraw the approval, or pause the run, at any moment.
            _finish(hitl_request, by)
    return of_open_runs.exists()


def _finish(hitl_request: HitlRequest, by: Caller) -> None:
    if requests.collect(hitl_request, by=by).is_approved:
        if not hitl_request.started_at:
            requests.start_call(hitl_request, by=by)
        requests.report_result(hitl_request, "This is a sample, so nothing ran.", is_error=False, by=by)
