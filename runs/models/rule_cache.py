"""Loads the rules that judge a call, in one row, and parses them only when they have changed.

Rules are read under the run's lock. Python's SQLite driver gives up the GIL for each row, so beside a busy
thread, 300 rules as 300 rows held the lock for far longer than judging them took.
"""

import json
from collections.abc import Collection
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.db.models import Aggregate, Field, Q, TextField
from django.db.models.functions import JSONArray

from runs.models.fields import ExactJSON
from runs.models.rules import Rule

_FIELDS = [field for field in Rule._meta.concrete_fields if field.name not in ("schema", "created_at")]


class _JsonList(Aggregate):
    function = "json_group_array"
    output_field = TextField()

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        return self.as_sql(compiler, connection, template="json_agg(%(expressions)s)::text")


def rules_in_force(project_id: int, sessions: Collection[UUID]) -> list[Rule]:
    """The project's rules and those of `sessions`, oldest first. Threads share them, so change none."""
    rules = Rule.objects.filter(Q(session=None) | Q(session__in=sessions), project_id=project_id)
    columns = JSONArray(*(field.attname for field in _FIELDS))
    return _parse(rules.aggregate(rows=_JsonList(columns))["rows"] or "[]")


@lru_cache(maxsize=16)
def _parse(rows: str) -> list[Rule]:
    """The key is the rules' whole text, so the cache cannot be out of date."""
    names = [field.attname for field in _FIELDS]
    rules = (Rule.from_db("default", names, list(map(_value, _FIELDS, row))) for row in json.loads(rows))
    return sorted(rules, key=lambda rule: rule.pk)


def _value(field: "Field[Any, Any]", stored: Any) -> Any:
    return json.loads(stored) if isinstance(field, ExactJSON) and stored else field.to_python(stored)
