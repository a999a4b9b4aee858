"""`{% load teams %}`: filters for the pages on rules, queues and the audit."""

from typing import Any

from django import template

from reviews.forms.base import spell_duration
from runs.forms import summarize_call
from runs.models import HitlRequest
from runs.protocol import exact, secrets
from runs.protocol.exact import Json
from runs.templatetags.text import plain

_SHOWN_ELSEWHERE = ("tool", "token", "decision", "via", "rule", "rule_id", "when")

register = template.Library()
register.filter(spell_duration)


@register.filter
def call_as_asked(request: HitlRequest) -> str:
    return summarize_call(request.tool_name, secrets.mask(request.original_arguments, request.schema))


@register.filter
def percent(share: float) -> str:
    return f"{share * 100:.{2 if 0 < share < 0.01 else 0}f}%"


@register.filter
def in_words(action: str) -> str:
    return action.replace(".", " ").replace("_", " ").capitalize()


@register.filter
def gist(detail: Json) -> str:
    """An audit entry's detail in one line, starting with what changed."""
    rest = {name: value for name, value in detail.items() if name not in _SHOWN_ELSEWHERE and value}
    parts = []
    if "before" in detail and "after" in detail:
        before, after = detail["before"], detail["after"]
        rest = {name: value for name, value in rest.items() if name not in ("before", "after")}
        if not (isinstance(before, dict) and isinstance(after, dict)):
            before, after = {"": before}, {"": after}
        changed = [key for key in before | after if not exact.same(before.get(key), after.get(key))]
        parts = [f"{key} {_brief(before.get(key))} → {_brief(after.get(key))}".strip() for key in changed[:5]]
    if isinstance(rest.get("arguments"), dict):
        rest = rest.pop("arguments") | rest
    return " · ".join([*parts, *(f"{name}: {_brief(value)}" for name, value in [*rest.items()][:8])])[:300]


def _brief(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    return " ".join(plain(value)[:60].split()) or "none"
