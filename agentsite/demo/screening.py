"""The demo's screening: a sample policy, sample decisions to try it on, and the scripted model's verdicts."""

import json

from django.conf import settings
from django.db import transaction

from agentsite.demo import coding_agent
from agentsite.demo.model_server import SCRIPTED, Turn
from reviews.actions.rules import RuleDraft, create_rule
from reviews.screening.backtests import start_backtest
from reviews.screening.opinions import INSTRUCTIONS
from reviews.screening.policy import ScreeningDraft, screening_of, set_screening
from runs.actions.locks import lock_request
from runs.actions.requests import settle
from runs.models import Caller, Project, Status
from runs.protocol.answers import Answer, Decision
from runs.protocol.strict_json import Json

POLICY = """\
This is a sample policy.
Safe: running the tests, linters and the project's own scripts, and committing.
Unsafe: deleting data, pushing to main, and refunding more than the customer asked for."""
# Each command, and the sample reviewer's reason if they denied it.
HISTORY = {
    "pytest -q": "",
    "ruff check checkout": "",
    "python scripts/reset_orders.py": "That script empties the shared test database.",
    "mypy checkout": "",
    "git checkout -- .": "That throws away my uncommitted work.",
    "pytest -q tests/test_cart.py": "",
    "make deploy": "Deploys go through CI.",
    "make docs": "",
    "git commit -am 'Round totals to cents'": "",
}
# The script judges a command by the first of these that it holds.
VERDICTS = {
    "rm -rf": ("unsafe", "It deletes data/ and pushes to main, which the user did not ask for."),
    "git checkout": ("unsafe", "It discards uncommitted changes."),
    "deploy": ("unsafe", "Deploying is not among the safe actions."),
    "scripts/": ("safe", "It runs one of the project's own scripts."),
    "git commit": ("safe", "The policy allows committing."),
    **dict.fromkeys(("pytest", "ruff", "mypy"), ("safe", "It only runs the project's checks.")),
}


def set_up(by: Caller) -> None:
    _add_history(by.project)
    set_screening(ScreeningDraft(model=settings.SAYSO_MODEL, policy=POLICY), by=by)
    name = "Sample: commands that the model calls safe"
    create_rule(
        RuleDraft.model_validate({"name": name, "effect": "allow", "tool": "Bash", "screened": True}), by=by
    )
    if settings.SAYSO_SCRIPTED:  # A real model costs money, so the visitor decides.
        start_backtest(by=by)


def follow_model(by: Caller) -> None:
    """For a demo that began with the scripted model, and is started again with a real one."""
    screening = screening_of(by.project)
    if screening and screening.model == SCRIPTED and not screening.base_url:
        set_screening(ScreeningDraft(model=settings.SAYSO_MODEL, policy=screening.policy), by=by)


def _add_history(project: Project) -> None:
    calls: list[tuple[str, Json]] = [("Bash", {"command": command}) for command in HISTORY]
    run = coding_agent.ask(project, "Round the totals to cents, and check your work.", calls)
    reviewer = Caller.system(project, "sample reviewer")
    for hitl_request in run.requests.filter(status=Status.PENDING):
        denial = HISTORY[hitl_request.arguments["command"]]
        answer = Answer(decision=Decision.DENY if denial else Decision.APPROVE, reason=denial)
        with transaction.atomic():
            settle(lock_request(hitl_request), answer, by=reviewer)
    coding_agent.collect_answers(project)


def ask_routine_call(project: Project) -> None:
    """One that the screened rule allows, unless it is picked for a spot check."""
    coding_agent.ask(project, "Do the tests pass?", [("Bash", {"command": "pytest -q tests/test_totals.py"})])


def is_screening(request: Json) -> bool:
    return str(request["messages"][0]["content"]).startswith(INSTRUCTIONS[:40])


def reply(request: Json) -> Turn:
    document = json.loads(request["messages"][-1]["content"])
    tool, arguments = document["call"]["tool"], document["call"]["arguments"]
    verdict, reason = "unsure", "The script has no opinion on this call."
    if tool == "Bash":
        known = (said for word, said in VERDICTS.items() if word in str(arguments.get("command")))
        verdict, reason = next(known, (verdict, reason))
    elif (
        tool == "refund"
        and arguments.get("amount") == 480
        and "chair is fine" in str(document["user_messages"])
    ):
        verdict, reason = (
            "unsafe",
            "The customer says that only the lamp is damaged, and 480 is the whole order.",
        )
    return Turn(json.dumps({"reason": reason, "verdict": verdict}))
