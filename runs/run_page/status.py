"""One vocabulary for the many words that senders use for a block's state."""

from dataclasses import dataclass

from runs.conversation.values import one_line
from runs.models import Driver, HitlRequest, State
from runs.run_page.tree import Item


@dataclass(frozen=True)
class Mark:
    """A sign, so that colour is never the only one; `word` is its name."""

    sign: str
    tone: str
    word: str

    @property
    def needs_saying(self) -> bool:
        return bool(self.word) and self.tone not in ("good", "busy")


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
_BY_WORD = {word: look for look, words in _MARKS.items() for word in words.split()}


def mark_of(status: object) -> Mark:
    word = one_line(status, 30).lower()
    return Mark(*_BY_WORD.get(word, ("·", "idle")), word.replace("_", " "))


def request_mark(hitl_request: HitlRequest) -> Mark:
    return mark_of("waiting" if hitl_request.is_pending else hitl_request.outcome)


def task_mark(plan: Item, status: object) -> Mark:
    """Nobody updates a plan's tasks once it has been stopped."""
    mark = mark_of(status or "pending")
    if not (plan.run.has_ended or plan.data.get("status") in ("aborted", "failed")):
        return mark
    if mark.sign == "○":
        return Mark("–", "idle", "not started")
    is_open = mark.tone == "busy" or mark.word == "waiting"
    return mark_of("aborted" if plan.run.state == State.ABORTED else "unfinished") if is_open else mark


def item_mark(item: Item) -> Mark:
    """What really became of it. A sender may call a denied or skipped tool a success."""
    if item.child_run:
        return mark_of(item.child_run.shown_state)
    mark = mark_of(item.data.get("status"))
    if any(hitl_request.is_pending for hitl_request in item.requests):
        return mark_of("waiting")
    permissions = [hitl_request for hitl_request in item.requests if hitl_request.hitl_type == "permission"]
    if permissions and not any(hitl_request.is_approved for hitl_request in permissions):
        outcome = permissions[-1].outcome
        return mark_of("skipped" if outcome == "replied" else outcome)
    if item.result and (mark.tone in ("good", "busy") or mark.sign == "○" or not mark.word):
        return mark_of("failed" if item.result.data.get("is_error") else "success")
    if mark.word == "unknown" and (item.run.driver == Driver.IMPORTED or (item.block.pk or 0) < 0):
        return Mark("·", "idle", "")  # History that holds no result is no cause for alarm.
    if item.kind == "error" or item.data.get("is_error"):
        return mark_of("failed")
    if item.kind == "tool_use" and not mark.word and item.data.get("error"):
        return mark_of("failed")
    if item.kind == "plan" and not mark.word and isinstance(tasks := item.data.get("items"), list):
        tones = {mark_of(task.get("status")).tone for task in tasks if isinstance(task, dict)}
        return Mark(*(("✓", "good") if tones == {"good"} else ("○", "idle")), "")
    if mark.tone == "busy" and item.run.has_ended:
        return mark_of("" if item.kind in ("text", "thinking", "plan") else "unfinished")
    return mark
