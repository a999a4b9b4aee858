"""The template context of a tool call and of a request."""

from typing import Any

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from runs.conversation.values import (
    clip,
    first_filled,
    image_of,
    number,
    one_line,
    preview_of,
    rows_of,
    seconds_of,
    value_text,
)
from runs.models import Driver, HitlRequest
from runs.protocol import strict_json
from runs.protocol.answers import RequestType
from runs.protocol.strict_json import Json
from runs.run_page.tree import Item
from runs.schema_forms import summarize_call
from runs.text import visible

TABLE_ROWS, TABLE_COLUMNS, SIGNATURE_ARGUMENTS = 50, 20, 8
TAIL_LINES, TAIL_CHARACTERS = 12, 2_000
# Any other field of a call is the tool's own, and is listed unchanged.
_KNOWN = {"name", "display_name", "call_id", "purpose", "status", "duration_ms", "progress"}
_KNOWN |= {"arguments", "args", "original_arguments", "arguments_delta"}
_KNOWN |= {"result", "output", "error", "table", "image", "is_context", "is_edited", "source"}
_OUTCOME_LABELS = {"pending": "Waiting for a decision", "edited": "Edited and approved"}


def arguments_to_show(data: Json, requests: list[HitlRequest]) -> tuple[Any, Any]:
    """The arguments that run and, after an edit, the original ones. A request overrides the block."""
    for hitl_request in reversed(requests):
        if hitl_request.hitl_type == RequestType.PERMISSION and hitl_request.arguments is not None:
            return hitl_request.arguments, hitl_request.original_arguments if hitl_request.edited else None
    return first_filled(data, "arguments", "args"), data.get("original_arguments")


def signature(name: str, arguments: Any, before: Any = None) -> SafeString:
    """`refund(order_id="A-1", amount=20)`, with what an edit replaced struck out."""
    if not (isinstance(arguments, dict) and isinstance(before, dict)):
        return visible(summarize_call(name, arguments))

    def pair(side: Json, key: str) -> SafeString:
        return visible(summarize_call("", {key: side[key]}, width=80)[1:-1] if key in side else "")

    keys = list(arguments | before)
    kept = {key for key in arguments if key in before and strict_json.same(before[key], arguments[key])}
    shown = sorted(keys, key=kept.__contains__)[:SIGNATURE_ARGUMENTS]
    pairs = [
        pair(arguments, key)
        if key in kept
        else format_html("<del>{}</del> <ins>{}</ins>", pair(before, key), pair(arguments, key))
        for key in keys
        if key in shown
    ]
    more = ", …" if len(shown) < len(keys) else ""
    return format_html("{}({}{})", visible(name), format_html_join(", ", "{}", zip(pairs)), more)


def tool_name_of(item: Item, width: int) -> str:
    return one_line(first_filled(item.data, "display_name", "name"), width)


def describe_call(item: Item) -> Json:
    data, name = item.data, tool_name_of(item, 80) or "tool"
    result = item.result.data.get("content") if item.result else first_filled(data, "result", "output")
    is_hosted = item.run.driver == Driver.HOSTED
    changed = data.get("files_changed") if is_hosted else None
    known = _KNOWN | {"files_changed"} if isinstance(changed, dict) else _KNOWN
    streamed = data.get("output") if is_hosted and isinstance(data.get("output"), str) else ""
    return {
        "files_changed": changed if isinstance(changed, dict) else None,
        "tail": "\n".join(value_text(streamed)[-TAIL_CHARACTERS:].splitlines()[-TAIL_LINES:]),
        "signature": signature(name, *arguments_to_show(data, item.requests)),
        "preview": "" if streamed and not item.result else preview_of(data.get("error") or result),
        "size": len(value_text(result)),
        "took": seconds_of(data),
        "progress": _progress(data.get("progress")),
        "rows": rows_of({key: value for key, value in data.items() if key not in known}),
        "table": _table(data.get("table")),
        "has_image": bool(image_of(data.get("image"))),
    }


def _progress(progress: Any) -> Json | None:
    if isinstance(progress, dict):
        done, total = number(progress.get("done")), number(progress.get("total"))
        return {"done": done, "total": total, "message": one_line(progress.get("message"))}
    done = number(progress)
    return None if done is None else {"done": done, "total": 1 if done < 1 else 100, "is_share": True}


def _table(table: Any) -> Json | None:
    if not isinstance(table, dict) or not isinstance(rows := table.get("rows"), list):
        return None
    columns = table["columns"][:TABLE_COLUMNS] if isinstance(table.get("columns"), list) else []

    def cells(row: Any) -> list[str]:
        if isinstance(row, dict):
            row = [row.get(value_text(column)) for column in columns] or list(row.values())
        return [clip(cell) for cell in (row if isinstance(row, list) else [row])[:TABLE_COLUMNS]]

    shown = [cells(row) for row in rows[:TABLE_ROWS]]
    return {"columns": cells(columns), "rows": shown, "more": len(rows) - len(shown)}


def describe_request(hitl_request: HitlRequest, owner: Item | None) -> Json:
    """`owner` is the block that the request belongs to. What that block shows is not repeated."""
    tool_name, arguments = hitl_request.tool_name, hitl_request.arguments
    is_under_call = owner is not None and owner.kind == "tool_use"
    is_permission = hitl_request.hitl_type == RequestType.PERMISSION
    shows_question = (owner and owner.kind == "hitl") or (is_under_call and is_permission)
    shows_call = shows_question or (owner and is_under_call and owner.data.get("name") == tool_name)
    has_call = tool_name and arguments is not None and not shows_call
    before = hitl_request.original_arguments if hitl_request.edited else None
    question = first_filled(hitl_request.data, "action", "message", "question")
    hides_reply = hitl_request.is_pending or hitl_request.via == "callback"  # Its value is a credential.
    outcome = _OUTCOME_LABELS.get(hitl_request.outcome, hitl_request.outcome.capitalize())
    return {
        "hitl_request": hitl_request,
        "outcome": "Edited" if hitl_request.earlier_editor else outcome,
        "signature": has_call and signature(tool_name, arguments, before),
        "question": "" if shows_question else clip(question, 1000),
        "reply": "" if hides_reply else preview_of(hitl_request.value),
        "waited": hitl_request.resolved_at and hitl_request.resolved_at - hitl_request.created_at,
    }
