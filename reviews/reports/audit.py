"""Finding audit entries, and writing them out. Secrets were masked when each was recorded."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.db.models import Q, QuerySet

from runs.masking.readers import masked
from runs.models import AuditEntry, Project
from runs.protocol import strict_json
from runs.protocol.strict_json import Json

COLUMNS = ("id", "at", "actor", "role", "action", "subject", "invocation_id", "detail")
BATCH = 1_000

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")


class AuditFilter(forms.Form):
    action = forms.CharField(required=False, max_length=200)
    actor = forms.CharField(label="Who", required=False, max_length=200)
    q = forms.CharField(label="Text", required=False, max_length=200)
    run = forms.UUIDField(label="Run id", required=False)
    since = forms.DateField(label="From (UTC)", required=False, widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To (UTC)", required=False, widget=forms.DateInput({"type": "date"}))
    before = forms.IntegerField(label="Page", required=False, min_value=1)

    def entries(self, project: Project) -> QuerySet[AuditEntry]:
        """Newest first. An `action` without a dot, such as `rule`, takes all of that kind."""
        if not self.is_valid():
            return AuditEntry.objects.none()
        given = self.cleaned_data
        is_kind = "." not in given["action"]
        lookups = {
            "action": not is_kind and given["action"],
            "action__startswith": is_kind and given["action"] and f"{given['action']}.",
            "actor": given["actor"],
            "invocation_id": given["run"],
            "at__gte": given["since"] and datetime.combine(given["since"], time.min, UTC),
            "at__lte": given["until"] and datetime.combine(given["until"], time.max, UTC),
            "pk__lt": given["before"],
        }
        text = Q(subject__icontains=given["q"]) | Q(detail__icontains=given["q"]) if given["q"] else Q()
        return project.audit_entries.filter(text, **{k: v for k, v in lookups.items() if v}).order_by("-pk")


def actions_by_kind(project: Project) -> dict[str, list[str]]:
    kinds: dict[str, list[str]] = {}
    for action in project.audit_entries.order_by("action").values_list("action", flat=True).distinct():
        kinds.setdefault(action.partition(".")[0], []).append(action)
    return kinds


def as_jsonl(entries: QuerySet[AuditEntry]) -> Iterator[str]:
    for batch in _batches(entries):
        yield "".join(f"{strict_json.dumps(row)}\n" for row in batch)


def as_csv(entries: QuerySet[AuditEntry]) -> Iterator[str]:
    yield "\ufeff" + _csv([COLUMNS])  # Without the mark, Excel does not read UTF-8.
    for batch in _batches(entries):
        yield _csv(map(_cell, row.values()) for row in batch)


def _batches(entries: QuerySet[AuditEntry]) -> Iterator[list[Json]]:
    """Oldest first, with one query for each batch, so that a slow download holds no cursor open."""
    last = 0
    while True:
        with masked():  # The download continues after its view has returned.
            batch = [as_row(entry) for entry in list(entries.filter(pk__gt=last).order_by("pk")[:BATCH])]
        if not batch:
            return
        last = batch[-1]["id"]
        yield batch


def _csv(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe comes first."""
    text = value if isinstance(value, str) else "" if value is None else strict_json.dumps(value)
    return f"'{text}" if _FORMULA.match(text) else text


def as_row(entry: AuditEntry) -> Json:
    as_text = {"at": entry.at.isoformat(), "invocation_id": entry.invocation_id and str(entry.invocation_id)}
    return {name: getattr(entry, name) for name in COLUMNS} | as_text
