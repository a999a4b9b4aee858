"""Log lines, as text or as JSON, without credentials."""

import json
import logging
import re
from datetime import UTC, datetime

from runs.masking.logs import mask_for_log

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
