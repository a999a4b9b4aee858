"""`{% load calls %}`: tool calls on a page."""

from django import template

from runs.protocol.answers import RESTORE_WARNING
from runs.schema_forms import show_arguments, summarize_call

register = template.Library()
register.simple_tag(show_arguments)
register.filter(summarize_call)


@register.simple_tag
def restore_warning() -> str:
    return RESTORE_WARNING
