"""`{% load reports %}`: filters for the pages on rules, queues, insights and the audit log."""

import math
from os.path import commonprefix
from typing import Any

from django import template

from reviews.forms.base import format_duration
from runs.masking.readers import masked
from runs.models import HitlRequest
from runs.protocol import conditions, strict_json
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call
from runs.text import plain

_SHOWN_ELSEWHERE = ("tool", "token", "decision", "via", "rule", "rule_id", "when")
_WIDTH = 60  # Characters.

register = template.Library()
register.filter(format_duration)


@register.filter
def original_call(hitl_request: HitlRequest) -> str:
    with masked():  # Also for a reviewer, who may otherwise read a waiting request's secrets.
        return summarize_call(hitl_request.tool_name, hitl_request.original_arguments)


@register.filter
def percent(share: float) -> str:
    return f"{share * 100:.{2 if 0 < share < 0.01 else 0}f}%"


@register.filter
def percent_up(bound: float) -> str:
    """Rounded up, so that an upper bound stays one."""
    return f"{math.ceil(bound * 1000) / 10:g}%"


@register.filter
def action_label(action: str) -> str:
    return action.replace(".", " ").replace("_", " ").capitalize()


@register.filter
def summarize_detail(detail: Json) -> str:
    """An audit entry's detail in one line, starting with what changed."""
    others = {name: value for name, value in detail.items() if name not in _SHOWN_ELSEWHERE and value}
    parts = []
    if "before" in detail and "after" in detail:
        before, after = detail["before"], detail["after"]
        others = {name: value for name, value in others.items() if name not in ("before", "after")}
        if not (isinstance(before, dict) and isinstance(after, dict)):
            before, after = {"": before}, {"": after}
        changed = [key for key in before | after if not strict_json.same(before.get(key), after.get(key))]
        describe = _rule_change if "rule_id" in detail else _change
        parts = [describe(key, before.get(key), after.get(key)) for key in changed[:5]]
    if isinstance(others.get("arguments"), dict):
        others = others.pop("arguments") | others
    return " · ".join([*parts, *(f"{name}: {_brief(value)}" for name, value in [*others.items()][:8])])[:300]


def _rule_change(key: str, before: Any, after: Any) -> str:
    """Describe a change to a rule. Unchanged conditions are left out."""
    if key != "when":
        return _change(key, before, after)
    old, new = ([conditions.describe(each) for each in when or []] for when in (before, after))
    removed, added = [each for each in old if each not in new], [each for each in new if each not in old]
    if not removed and not added:
        return "conditions reordered"
    return _change("", " and ".join(removed), " and ".join(added))


def _change(key: str, before: Any, after: Any) -> str:
    """Long values are cut so that the place where they differ shows."""
    old, new = _as_text(before), _as_text(after)
    shared = len(commonprefix([old, new]))  # noqa: RUF071 (characters are meant)
    start = shared - _WIDTH // 3 if shared > _WIDTH * 2 // 3 and max(len(old), len(new)) > _WIDTH else 0
    shown = [("…" if start else "") + _brief(text[start:]) for text in (old, new)]
    if shown[0] == shown[1]:  # They differ in type or in spacing.
        shown = [strict_json.dumps(value)[start:][:_WIDTH].replace(" ", "·") for value in (before, after)]
    return f"{key} {shown[0]} → {shown[1]}".strip()


def _brief(value: Any) -> str:
    text = _as_text(value)
    return " ".join(text[:_WIDTH].split()) + ("…" if len(text) > _WIDTH else "") or "none"


def _as_text(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return ", ".join(value)
    return plain(value)
