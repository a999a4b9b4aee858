"""Log formats that hide credentials, and the log lines for requests and ended runs."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from django.db import transaction

from runs.masking.logs import mask_for_log

if TYPE_CHECKING:  # Django configures logging before it loads models.
    from runs.models import HitlRequest, Invocation

logger = logging.getLogger("sayso")

_CREDENTIALS = re.compile(
    r"""
      (?<=sayso_)[\w-]{40,}                     # API tokens
    | (?<=Bearer\ )[^\s'"]+
    | (?<=/callbacks)[/?][^\s'"]+               # The address is the credential, and its query holds secrets.
    | (?<=/setup/)\w+ | (?<=/demo/)\d+/[\w-]+
    | (?<=://)[^\s/@]*:[^\s/@]*(?=@)            # user:password in a URL
    | \bsk-[\w-]{16,}
    """,
    re.VERBOSE,
)


def redact(text: str, *, has_traceback: bool = False) -> str:
    return mask_for_log(_CREDENTIALS.sub("[hidden]", text), has_traceback=has_traceback)


class Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record), has_traceback=bool(record.exc_info))


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": redact(record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = redact(self.formatException(record.exc_info), has_traceback=True)
        return json.dumps(line, default=str)


def log_request(hitl_request: "HitlRequest") -> None:
    _log(
        f"request {hitl_request.outcome}",
        agent=hitl_request.agent,
        run=hitl_request.invocation_id,
        request=hitl_request.id,
        tool=hitl_request.tool_name,
        by=hitl_request.resolved_by_name,
    )


def log_run(run: "Invocation") -> None:
    _log(f"run {run.state}", agent=run.agent, run=run.id)


def _log(event: str, **fields: object) -> None:
    """Log once the transaction commits. Pass names and ids only, never messages or arguments."""
    if logger.isEnabledFor(logging.INFO):
        given = {name: str(value) for name, value in fields.items() if value}
        text = " ".join(f"{name}={value!r}" for name, value in given.items())
        extra = {"fields": {"event": event, **given}}
        transaction.on_commit(lambda: logger.info("%s %s", event, text, extra=extra))
