"""JSON as people read and edit it: typed fields, a read-only view, and a call in one line."""

from runs.schema_forms.display import show_arguments
from runs.schema_forms.form import TypedForm
from runs.schema_forms.shapes import ABSENT
from runs.schema_forms.summary import summarize_call

__all__ = ["ABSENT", "TypedForm", "show_arguments", "summarize_call"]
