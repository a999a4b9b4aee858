"""Applies a client's resume entries as answers. All of them take effect, or none."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ag_ui.core import ResumeEntry

from runs.actions.edits import CheckedAnswer, check_ahead
from runs.actions.locks import lock_request
from runs.actions.requests import cancel, describe_resolution, expire
from runs.agui.serving.interrupts import as_answer, interrupt_id, read_interrupt_id
from runs.models import Caller, HitlRequest, Session, Status
from runs.protocol.errors import Forbidden, Invalid, Refused
from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class Entry:
    given: ResumeEntry
    request: HitlRequest
    revision: int


def check_entries(resume: list[ResumeEntry], by: Caller) -> dict[str, CheckedAnswer]:
    """Validate the answers before the transaction. A bad entry is skipped here and refused later."""
    checked: dict[str, CheckedAnswer] = {}
    for given in resume if by.may_answer else ():
        with suppress(Refused):
            hitl_id, revision = read_interrupt_id(given.interrupt_id)
            hitl_request = HitlRequest.objects.filter(project=by.project, hitl_id=hitl_id).first()
            if hitl_request and given.status != "cancelled" and given.interrupt_id not in checked:
                parsed = as_answer(hitl_request, given.payload, revision)
                checked[given.interrupt_id] = check_ahead(hitl_request, parsed)
    return checked


def match_entries(session: Session, resume: list[ResumeEntry]) -> list[Entry]:
    """Each entry with its request, locked. Together they must cover every interrupt that was open."""
    requests = HitlRequest.objects.filter(project_id=session.project_id, invocation__session=session)
    entries: list[Entry] = []
    for position, given in enumerate(resume):
        hitl_id, revision = read_interrupt_id(given.interrupt_id)
        found, field = requests.filter(hitl_id=hitl_id).first(), f"resume[{position}].interruptId"
        if found is None:
            cause = (
                f"'{given.interrupt_id[:200]}' is an unknown interrupt on this thread, so nothing was changed"
            )
            raise Invalid(cause, field=field, code="unknown_interrupt")
        if any(entry.request == found for entry in entries):
            raise Invalid(f"'{given.interrupt_id}' is answered twice, so nothing was changed", field=field)
        hitl_request = lock_request(found)
        expire(hitl_request)
        entries.append(Entry(given, hitl_request, revision))

    left_out = requests.filter(status=Status.PENDING).exclude(id__in=[entry.request.id for entry in entries])
    resolved = [entry.request.resolved_at for entry in entries if entry.request.resolved_at]
    if len(resolved) == len(entries):
        # A repeated resume need not cover the requests that were opened after it.
        left_out = left_out.filter(created_at__lt=max(resolved))
    if missing := ", ".join(map(interrupt_id, left_out.order_by("created_at"))):
        cause = f"is missing the open interrupt {missing}; it must cover every one, so nothing was changed"
        raise Invalid(cause, field="resume", code="missing_interrupt")
    return entries


def apply_entries(
    entries: list[Entry], checked: dict[str, CheckedAnswer], by: Caller, answer: Callable[..., object]
) -> list[Json]:
    """Call it in a transaction. Returns an event for each entry that came too late to count."""
    late = []
    for position, entry in enumerate(entries):
        hitl_request = entry.request
        if not hitl_request.is_pending:
            value = {
                "interruptId": entry.given.interrupt_id,
                "outcome": hitl_request.outcome,
                "by": hitl_request.resolved_by_name,
                "message": describe_resolution(hitl_request),
            }
            late.append({"type": "CUSTOM", "name": "sayso.already_resolved", "value": value})
        elif not by.may_answer:
            raise Forbidden(
                "An agent token cannot decide an interrupt. Resume with an admin's or a reviewer's token, "
                "or send this again once the request has been answered in the inbox."
            )
        elif entry.given.status == "cancelled":
            cancel(hitl_request, by=by)
        else:
            try:
                given = checked.get(entry.given.interrupt_id)
                answer(
                    hitl_request, given or as_answer(hitl_request, entry.given.payload, entry.revision), by=by
                )
            except Refused as error:
                raise type(error)(str(error), field=f"resume[{position}]", code=error.code) from None
    return late
