"""The template context of each built-in kind. Any field of a block may be missing, or of any type."""

from collections.abc import Callable
from dataclasses import dataclass

from runs.conversation.values import (
    clip,
    content_of,
    first_filled,
    image_of,
    link_of,
    one_line,
    preview_of,
    rows_of,
    seconds_of,
    value_text,
)
from runs.models import Driver
from runs.protocol import guidance
from runs.protocol.strict_json import Json
from runs.run_page.calls import describe_call, tool_name_of
from runs.run_page.status import item_mark, mark_of, task_mark
from runs.run_page.tree import Item
from runs.text import unmarked

INLINE_THINKING = 1_500
PLAN_ITEMS = 200


@dataclass(frozen=True)
class Kind:
    describe: Callable[[Item], Json]
    title: Callable[[Item], str]  # For the outline, which skips an item with an empty title.


def role_of(item: Item) -> str:
    return one_line((item.block.actor or {}).get("role") or item.data.get("role"), 30).lower()


def speaker_of(item: Item) -> str:
    role, name = role_of(item), one_line((item.block.actor or {}).get("name"), 60)
    if role in ("user", "system", "developer", "environment", "tool"):
        return name or role.capitalize()
    return name or ("" if item.parent else item.block.branch or item.run.agent)


def _thinking(item: Item) -> Json:
    text = content_of(item.data)
    took = item.block.updated_at - item.block.created_at
    is_timed = item_mark(item).tone == "good" and took.total_seconds() >= 0.5
    inline = text if len(text) <= INLINE_THINKING else ""
    return {"text": inline, "size": len(text), "took": is_timed and took}


def _result(item: Item) -> Json:
    content = item.data.get("content")
    return {"preview": preview_of(content), "size": len(value_text(content))}


def _agent_name(item: Item) -> str:
    named = first_filled(item.data, "display_name", "name", "agent")
    if isinstance(agents := item.data.get("agents"), list) and not named:
        named = ", ".join(map(value_text, agents))
    return one_line(item.child_run.agent if item.child_run else named or item.block.branch, 100)


def _sub_agent(item: Item) -> Json:
    child = item.child_run
    # A traced run shows its input as a block of its own.
    child_input = child.input if child and child.driver != Driver.TRACED else None
    return {
        "name": _agent_name(item),
        "task": clip(first_filled(item.data, "task", "task_context", "input") or child_input, 600),
        "error": clip(child.error if child else item.data.get("error"), 600),
        "output": "" if child else clip(first_filled(item.data, "output", "result"), 1000),
    }


def _plan(item: Item) -> Json:
    entries = [each if isinstance(each, dict) else {"title": each} for each in _list(item.data.get("items"))]
    titles = {value_text(entry.get("id")): _task_title(entry) for entry in entries[:PLAN_ITEMS]}
    tasks = [
        {
            "title": _task_title(entry),
            "note": clip(first_filled(entry, "error", "note"), 300),
            "agent": one_line(entry.get("agent"), 60),
            "after": [clip(titles.get(value_text(id), id), 40) for id in _list(entry.get("depends_on"))[:12]],
            "mark": task_mark(item, entry.get("status")),
        }
        for entry in entries[:PLAN_ITEMS]
    ]
    done = sum(mark_of(entry.get("status")).tone == "good" for entry in entries)
    return {"tasks": tasks, "done": done, "count": len(entries), "more": len(entries) - len(tasks)}


def _task_title(task: Json) -> str:
    return one_line(first_filled(task, "title", "task", "description", "id"), 300)


def _list(value: object) -> list[object]:
    return value if isinstance(value, list) else []


def _stage_name(item: Item) -> str:
    name = one_line(first_filled(item.data, "node_id", "workflow", "name"), 80)
    return name if item.kind == "node" and name else f"{item.kind.capitalize()} {name}".strip()


def _stage(item: Item) -> Json:
    agent = one_line(item.data.get("agent"), 60)
    return {
        "name": _stage_name(item),
        "agent": "" if agent == item.data.get("node_id") else agent,
        "inputs": rows_of(first_filled(item.data, "inputs", "input")),
        "output": rows_of(item.data.get("output")),
        "preview": preview_of(first_filled(item.data, "error", "output") or item.data.get("inputs") or None),
        "error": clip(item.data.get("error"), 2000),
        "took": seconds_of(item.data),
    }


def _hitl(item: Item) -> Json:
    data = item.data
    return {
        "type": one_line(first_filled(data, "hitl_type", "type"), 40).replace("_", " "),
        "question": clip(first_filled(data, "action", "message", "question"), 2000),
        "details": clip(first_filled(data, "details", "context"), 2000),
        "options": [one_line(option, 80) for option in _list(data.get("options"))[:20]],
        "link": link_of(data.get("auth_url")),
    }


def _artifact_name(item: Item) -> str:
    return one_line(first_filled(item.data, "title", "name", "filename", "artifact_id"), 120) or "Artifact"


def _artifact(item: Item) -> Json:
    return {
        "name": _artifact_name(item),
        "size": len(content_of(item.data)),
        "link": link_of(item.data.get("url")),
        "has_image": bool(image_of(first_filled(item.data, "image", "url", "content"))),
    }


def _error(item: Item) -> Json:
    return {"message": clip(first_filled(item.data, "message", "error", "content") or item.data, 4000)}


def _trace_gap(item: Item) -> Json:
    return {"title": one_line(item.data.get("title"), 200), "advice": clip(content_of(item.data), 2000)}


def _guidance(item: Item) -> Json:
    is_unread = item.data.get("status") in ("queued", "undelivered") and item.run.has_ended
    return {
        "text": clip(content_of(item.data), 20_000),
        "is_unread": is_unread,
        "heading": guidance.heading(item.block.block_id, item.data),
    }


def _other(item: Item) -> Json:
    fields = {key: value for key, value in item.data.items() if key != "status"}
    return {"name": _other_name(item), "rows": rows_of(fields)}


def _other_name(item: Item) -> str:
    return item.kind.replace("_", " ").capitalize()


def _text_title(item: Item) -> str:
    if item.parent:
        return ""
    if role_of(item) == "user":
        return f"User: {one_line(content_of(item.data), 60)}"
    if item_mark(item).tone == "busy":
        return "Writing…"
    start = content_of(item.data)[:200]
    return one_line(unmarked(start) or start, 60)


_STAGE = Kind(_stage, _stage_name)
OTHER = Kind(_other, _other_name)
BUILT_IN = {
    "text": Kind(lambda item: {"speaker": speaker_of(item)}, _text_title),
    "thinking": Kind(_thinking, lambda item: "Thinking…" if item_mark(item).tone == "busy" else ""),
    "tool_use": Kind(describe_call, lambda item: tool_name_of(item, 60) or "Tool"),
    "tool_result": Kind(_result, lambda item: "Result"),
    "sub_agent": Kind(_sub_agent, lambda item: _agent_name(item) or "Sub-agent"),
    "summary": Kind(_result, lambda item: "Summary"),
    "plan": Kind(_plan, lambda item: "Plan"),
    "start": _STAGE,
    "node": _STAGE,
    "end": _STAGE,
    "hitl": Kind(_hitl, lambda item: "Question"),
    "artifact": Kind(_artifact, _artifact_name),
    "error": Kind(_error, lambda item: "Error"),
    "guidance": Kind(_guidance, lambda item: "Guidance"),
    "trace_gap": Kind(_trace_gap, lambda item: "Incomplete step"),
}
_PROMPT = Kind(lambda item: _result(item) | {"speaker": speaker_of(item)}, lambda item: "")


def kind_of(item: Item) -> tuple[str, Kind]:
    """The name of the item's template in runs/blocks/, and its `Kind`."""
    if item.kind == "text" and role_of(item) in ("system", "developer", "environment"):
        return "prompt", _PROMPT
    return (item.kind, BUILT_IN[item.kind]) if item.kind in BUILT_IN else ("other", OTHER)
