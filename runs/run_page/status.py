"""Maps the many status names that agents send to a few marks."""

from dataclasses import dataclass

from runs.conversation.values import one_line
from runs.models import State
from runs.models.invocations import RECORDED
from runs.protocol.answers import RequestType
from runs.run_page.tree import Item


@dataclass(frozen=True)
class Mark:
    """A status as shown. The sign keeps it readable without colour, and `label` names it."""

    sign: str
    tone: str
    label: str

    @property
    def has_badge(self) -> bool:
        return bool(self.label) and self.tone not in ("good", "busy")


_MARKS = {
    ("✓", "good"): "success completed complete done approved replied delivered ok finished",
    ("●", "busy"): "running streaming receiving in_progress started active",
    ("○", "idle"): "pending ready queued todo proposed handed_over",
    ("◆", "warn"): "waiting suspended paused edited blocked",
    ("?", "warn"): "unknown",
    ("✕", "bad"): "failed error",
    ("⊘", "bad"): "denied rejected",
    ("–", "idle"): "aborted skipped cancelled canceled expired interrupted unfinished",
}
_BY_STATUS = {name: style for style, names in _MARKS.items() for name in names.split()}


def mark_of(status: object) -> Mark:
    label = one_line(status, 30).lower()
    return Mark(*_BY_STATUS.get(label, ("·", "idle")), label.replace("_", " "))


def task_mark(plan: Item, status: object) -> Mark:
    """A stopped plan's tasks are never updated, so an open task is shown as unfinished."""
    mark = mark_of(status or "pending")
    if not (plan.run.has_ended or plan.data.get("status") in ("aborted", "failed")):
        return mark
    if mark.sign == "○":
        return Mark("–", "idle", "not started")
    is_open = mark.tone == "busy" or mark.label == "waiting"
    return mark_of("aborted" if plan.run.state == State.ABORTED else "unfinished") if is_open else mark


def item_mark(item: Item) -> Mark:
    """The item's real outcome. An agent may report a denied or skipped call as a success."""
    if item.child_run:
        return mark_of(item.child_run.shown_state)
    mark = mark_of(item.data.get("status"))
    if any(hitl_request.is_pending for hitl_request in item.requests):
        return mark_of("waiting")
    permissions = [each for each in item.requests if each.hitl_type == RequestType.PERMISSION]
    if permissions and not any(hitl_request.is_approved for hitl_request in permissions):
        outcome = permissions[-1].outcome
        return mark_of("skipped" if outcome == "replied" else outcome)
    if item.result and (mark.tone in ("good", "busy") or mark.sign == "○" or not mark.label):
        return mark_of("failed" if item.result.data.get("is_error") else "success")
    if mark.label == "unknown" and (item.run.driver in RECORDED or (item.block.pk or 0) < 0):
        return Mark("·", "idle", "")  # A recorded conversation often omits results.
    if item.kind == "error" or item.data.get("is_error"):
        return mark_of("failed")
    if item.kind == "tool_use" and not mark.label and item.data.get("error"):
        return mark_of("failed")
    if item.kind == "plan" and not mark.label and isinstance(tasks := item.data.get("items"), list):
        tones = {mark_of(task.get("status")).tone for task in tasks if isinstance(task, dict)}
        return Mark(*(("✓", "good") if tones == {"good"} else ("○", "idle")), "")
    if mark.tone == "busy" and item.run.has_ended:
        return mark_of("" if item.kind in ("text", "thinking", "plan") else "unfinished")
    return mark
