"""A log line for each request and each end of a run. It names them, and holds none of their content."""

import logging

from django.db import transaction

from runs.models import HitlRequest, Invocation

logger = logging.getLogger("sayso")


def log_request(hitl_request: HitlRequest) -> None:
    fields = {
        "run": hitl_request.invocation_id,
        "request": hitl_request.id,
        "tool": hitl_request.tool_name,
        "by": hitl_request.resolved_by_name,
    }
    _log(f"request {hitl_request.outcome}", agent=hitl_request.agent, **fields)


def log_run(run: Invocation) -> None:
    _log(f"run {run.state}", agent=run.agent, run=run.id)


def _log(event: str, **fields: object) -> None:
    if logger.isEnabledFor(logging.INFO):
        given = {name: str(value) for name, value in fields.items() if value}
        words = " ".join(f"{name}={value!r}" for name, value in given.items())
        transaction.on_commit(
            lambda: logger.info("%s %s", event, words, extra={"fields": {"event": event, **given}})
        )
