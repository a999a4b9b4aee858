"""Receipts, which tell a reviewer what happened after an answer."""

from dataclasses import dataclass
from datetime import timedelta

from django.utils import timezone

from reviews.actions.quorum import counted_votes
from reviews.inbox.request_text import RequestText
from reviews.models.groups import Vote
from runs.actions.requests import can_withdraw
from runs.models import Caller, Driver, HitlRequest, State, Status
from runs.protocol import state_keys

# An external agent can stop without reporting it. After this long, the receipt warns of that.
NOT_COLLECTED_AFTER = timedelta(seconds=60)


@dataclass(frozen=True)
class Receipt:
    request: HitlRequest
    text: str
    tone: str = ""
    is_counted_vote: bool = False  # The reader's approval counts, and the request needs more.

    @property
    def request_text(self) -> RequestText:
        return RequestText(self.request)

    @property
    def can_withdraw(self) -> bool:
        return self.is_counted_vote or (can_withdraw(self.request) and not self.request.invocation.has_ended)


def receipt_for(hitl_request: HitlRequest, caller: Caller) -> Receipt:
    if not hitl_request.is_pending:
        return Receipt(hitl_request, *_progress(hitl_request))
    if not counted_votes(hitl_request).filter(user=caller.user).exists():
        return Receipt(hitl_request, "Your approval does not count now", "warn")
    tally = f"{hitl_request.approvals_given} of {hitl_request.approvals_needed} approvals"
    return Receipt(hitl_request, f"Your approval is saved; {tally}", "info", is_counted_vote=True)


def recent_receipts(caller: Caller, count: int = 3) -> list[Receipt]:
    """Receipts for the requests that this reviewer last resolved or voted on, latest first."""
    since = timezone.now() - timedelta(hours=1)
    requests = HitlRequest.objects.filter(project=caller.project)
    resolved = requests.filter(resolved_at__gte=since, resolved_by=caller.user).order_by("-resolved_at")
    # The index has a person's votes in order, so the latest are found without reading the rest.
    votes = Vote.objects.filter(user=caller.user).order_by("-pk").values_list("request", "created_at")
    acted_at = {request_id: at for request_id, at in reversed(list(votes[: count * 10])) if at >= since}
    acted_at |= dict(resolved.values_list("id", "resolved_at")[:count])
    in_project = requests.filter(id__in=acted_at).values_list("id", flat=True)
    latest = sorted(in_project, key=acted_at.__getitem__, reverse=True)[:count]
    found = HitlRequest.objects.select_related("invocation").in_bulk(latest)
    return [receipt_for(found[each], caller) for each in latest if each in found]


def _progress(hitl_request: HitlRequest) -> tuple[str, str]:
    run = hitl_request.invocation
    if hitl_request.finished_at:
        return ("Ran and failed", "bad") if hitl_request.result_is_error else ("Ran", "good")
    if hitl_request.started_at:
        if run.runs_in_worker and run.state in (State.QUEUED, State.RUNNING):
            return "Running", "info"
        return "Started; outcome unknown", "warn"
    if hitl_request.status != Status.ANSWERED:
        return ("Withdrawn before it ran" if hitl_request.decision else "Nothing was approved"), ""
    if hitl_request.delivered_at:
        if not can_withdraw(hitl_request):
            return "Delivered to the agent", "good"
        if run.has_ended:
            return "Delivered, but the run ended without starting it", "warn"
        return "Delivered; not started yet", "info"
    if run.has_ended and not _ended_with_this_answer(hitl_request):
        return "The run ended before the agent read it", "warn"
    if run.pause_requested:
        return "Held while the run is paused", "warn"
    if _was_never_collected(hitl_request):
        return "Saved; the agent has not collected it yet", "warn"
    return "Saved; waiting for the agent", "info"


def _ended_with_this_answer(hitl_request: HitlRequest) -> bool:
    """A run that stayed open only for its requests ends once they are answered. Its agent still polls."""
    run = hitl_request.invocation
    is_ending = run.driver == Driver.EXTERNAL and state_keys.ENDING in run.driver_state
    return is_ending and run.state != State.ABORTED


def _was_never_collected(hitl_request: HitlRequest) -> bool:
    waited = timezone.now() - (hitl_request.resolved_at or hitl_request.created_at)
    return hitl_request.invocation.driver == Driver.EXTERNAL and waited > NOT_COLLECTED_AFTER
