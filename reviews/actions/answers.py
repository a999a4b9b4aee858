"""Answering requests, and withdrawing approvals. Every answer by a person goes through `answer`."""

from django.db import transaction

from reviews.actions.quorum import bulk_risk_refusal, counted_votes, recount, unmet_requirement
from reviews.actions.routing import route_to_approvers
from reviews.actions.rules import rule_for_scope, scope_refusal, store_rule
from reviews.models.groups import Vote
from runs.actions.edits import CheckedAnswer, check_ahead
from runs.actions.locks import lock_request, save_request
from runs.actions.requests import audit_request, cancel, describe_resolution, expire, match_edit, settle
from runs.models import Caller, HitlRequest, Status, Via, fast_sql
from runs.models.access import ANSWERERS
from runs.models.masking import unmasked
from runs.protocol import strict_json
from runs.protocol.answers import Answer, Decision, RequestType
from runs.protocol.errors import Conflict, Forbidden, Invalid, NotFound, Refused
from runs.protocol.strict_json import Json


@unmasked()  # An edit is checked before the transaction begins.
def answer(
    hitl_request: HitlRequest,
    given: Answer,
    *,
    by: Caller,
    via: Via = Via.PERSON,
    any_arguments: bool = False,
    source: Json | None = None,
) -> HitlRequest:
    """Record an answer under the run's lock, and commit it. The first answer wins.

    The request stays pending if it needs more approvals. `any_arguments` widens a scope's rule. `source` is
    added to the audit entry, for an answer that came through another service.
    """
    if hitl_request.project_id != by.project.pk:
        raise NotFound("There is no such request.")
    by.require(ANSWERERS, "answer a request")
    if by.user is None:
        raise Forbidden("Only a person can answer a request.")
    given = check_ahead(hitl_request, given)
    with transaction.atomic():
        hitl_request = lock_request(hitl_request)
        expire(hitl_request)
        if _is_repeat(hitl_request, given, by):
            return hitl_request
        if hitl_request.is_pending:
            _check_answer(hitl_request, given)
            if given.decision == Decision.APPROVE:
                _approve(hitl_request, given, by, via, any_arguments, source or {})
            else:
                fast_sql.insert([_vote(hitl_request, given, by, via)])
                settle(hitl_request, given, by=by, via=via, **source or {})
            return hitl_request
    # Outside the transaction, so that an expiry found above is kept.
    raise Conflict(describe_resolution(hitl_request), code=f"already_{hitl_request.status}")


def _check_answer(hitl_request: HitlRequest, given: CheckedAnswer) -> None:
    if given.revision != hitl_request.revision:
        raise Conflict(
            f"the request is at revision {hitl_request.revision}, not {given.revision}; read it again",
            field="revision",
            code="stale_revision",
        )
    if given.decision not in hitl_request.decisions:
        raise Invalid(f"this request takes {' or '.join(hitl_request.decisions)}", field="decision")
    if given.decision != Decision.APPROVE and given.arguments is not None:
        raise Invalid("go only with the decision 'approve'", field="arguments")
    if given.decision != Decision.APPROVE and given.scope != "once":
        raise Invalid("goes only with the decision 'approve'", field="scope")
    if given.decision == Decision.RESPOND:
        given.raise_if_refused()
    elif given.value is not None:
        raise Invalid("goes only with the decision 'respond'", field="value")


def _approve(
    hitl_request: HitlRequest, given: CheckedAnswer, by: Caller, via: Via, any_arguments: bool, source: Json
) -> None:
    """Count the vote, and resolve the request if it has enough. The caller holds the run's lock."""
    edit = _edit_in(hitl_request, given)
    # Whoever may approve what the agent asked for may edit it, even so that it needs other approvers.
    demands = hitl_request.demands if edit is None else hitl_request.first_demands
    refusal = bulk_risk_refusal(hitl_request, via) or unmet_requirement(hitl_request, demands, by.user)
    if refusal:
        raise Forbidden(refusal, code="may_not_approve")
    vote, before = _vote(hitl_request, given, by, via), hitl_request.arguments
    earlier = recount(hitl_request) if edit is None and hitl_request.approvals_given else []
    if edit is not None:
        match_edit(hitl_request, edit)
        vote.edit = given.arguments
        vote.counts = not unmet_requirement(hitl_request, hitl_request.demands, by.user)
    if error := scope_refusal(hitl_request, given.scope, by):
        raise error
    if any(each.user == by.user for each in earlier):
        return
    hitl_request.approvals_given = len(earlier) + vote.counts
    if hitl_request.approvals_given < hitl_request.approvals_needed:
        _keep_waiting(hitl_request, vote, before, by, source)
        return
    fast_sql.insert([vote])
    if given.scope != "once":
        store_rule(rule_for_scope(hitl_request, given.scope, any_arguments=any_arguments), by=by)
    reason = _reasons(hitl_request) if hitl_request.revision or earlier else vote.reason
    approvers = [each.name for each in [*earlier, vote]] if earlier else None
    final = Answer(decision=Decision.APPROVE, reason=reason)
    settle(hitl_request, final, by=by, via=via, approvers=approvers, **source)


def _edit_in(hitl_request: HitlRequest, given: CheckedAnswer) -> Json | None:
    if given.arguments is None or strict_json.same(given.arguments, hitl_request.arguments):
        return None
    edit = given.edit()
    return None if strict_json.same(edit, hitl_request.arguments) else edit


def _keep_waiting(
    hitl_request: HitlRequest, vote: Vote, before: Json | None, by: Caller, source: Json
) -> None:
    if vote.edit is not None:
        hitl_request.revision += 1  # Earlier votes were for other arguments.
        vote.revision = hitl_request.revision
        change = {"before": before, "after": hitl_request.arguments}
        audit_request("request.edited", hitl_request, by, **change, reason=vote.reason)
        route_to_approvers(hitl_request)
    if vote.counts:
        _audit_vote("request.voted", hitl_request, by, reason=vote.reason, **source)
    fast_sql.insert([vote])
    save_request(hitl_request)


def _vote(hitl_request: HitlRequest, given: Answer, by: Caller, via: Via) -> Vote:
    return Vote(
        request=hitl_request,
        user=by.user,
        name=by.name,
        revision=hitl_request.revision,
        decision=given.decision,
        value=given.value,
        reason=given.reason or "",
        scope=given.scope,
        via=via,
    )


def _reasons(hitl_request: HitlRequest) -> str:
    """All approvers' reasons, so that the agent learns why its call was edited."""
    votes = hitl_request.votes.filter(revision=hitl_request.revision).exclude(counts=False, edit__isnull=True)
    reasons = votes.exclude(reason="").values_list("reason", flat=True)
    return "\n".join(dict.fromkeys(reasons))


def _is_repeat(hitl_request: HitlRequest, given: Answer, by: Caller) -> bool:
    """Whether this reviewer already gave this answer, as when a POST is retried."""
    if hitl_request.is_pending:
        # An edit raises the revision, so its retry would otherwise be refused as stale.
        if given.revision != hitl_request.revision - 1 or given.arguments is None:
            return False
    elif hitl_request.status != Status.ANSWERED:
        return False
    vote = hitl_request.votes.filter(user=by.user, revision=hitl_request.revision).last()
    if vote is None:
        return False
    if vote.edit is None:
        same_arguments = given.arguments is None or strict_json.same(given.arguments, hitl_request.arguments)
    else:
        same_arguments = strict_json.same(given.arguments, vote.edit)
    sent = (given.decision, strict_json.storable(given.reason or ""), given.scope)
    same_decision = sent == (vote.decision, vote.reason, vote.scope)
    return same_arguments and same_decision and strict_json.same(given.value, vote.value)


def why_not_approve_in_bulk(hitl_request: HitlRequest) -> str:
    """Why this type of request cannot be approved in bulk. Empty if it can."""
    if hitl_request.hitl_type == RequestType.TOOL_OUTCOME:
        return "Running a tool a second time is decided for each call by itself."
    if hitl_request.shows_changes:
        return "Changes are approved on the page that shows their diff."
    return "" if Decision.APPROVE in hitl_request.decisions else "It needs an answer, not an approval."


def answer_all(
    seen: dict[HitlRequest, int], decision: Decision, reason: str, *, by: Caller
) -> dict[HitlRequest, str]:
    """Answer each request in its own transaction, so that one refusal does not stop the others. `seen` maps
    each request to the revision that was shown. Returns the refused ones, with the cause.
    """
    refused = {}
    for hitl_request, revision in seen.items():
        if decision == Decision.APPROVE and (cause := why_not_approve_in_bulk(hitl_request)):
            refused[hitl_request] = cause
            continue
        try:
            given = Answer(decision=decision, reason=reason or None, revision=revision)
            answer(hitl_request, given, by=by, via=Via.BULK)
        except Refused as error:
            refused[hitl_request] = error.cause
    return refused


@transaction.atomic
def withdraw_approval(hitl_request: HitlRequest, *, by: Caller) -> None:
    """Remove this reviewer's vote, or cancel the request if it is approved. Takes the run's lock."""
    by.require(ANSWERERS, "withdraw an approval")
    hitl_request = lock_request(hitl_request)
    if not hitl_request.is_pending:
        cancel(hitl_request, by=by, reason="The approval was withdrawn.")
        return
    if not counted_votes(hitl_request).filter(user=by.user).update(counts=False):
        raise Conflict("You have no approval on this request to withdraw. Deny it instead.")
    hitl_request.approvals_given = len(recount(hitl_request))
    save_request(hitl_request)
    _audit_vote("request.vote_withdrawn", hitl_request, by)


def _audit_vote(action: str, hitl_request: HitlRequest, by: Caller, **detail: str) -> None:
    tally = {"approvals": hitl_request.approvals_given, "needed": hitl_request.approvals_needed}
    audit_request(action, hitl_request, by, revision=hitl_request.revision, **detail, **tally)
