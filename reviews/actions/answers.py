"""A person's answer. Every route to one comes through `answer`."""

from django.db import transaction

from reviews.actions import quorum
from reviews.actions.routing import route_to_approvers
from reviews.actions.rules import store_rule
from reviews.actions.scopes import rule_for_scope, scope_refusal
from reviews.models.teams import Vote
from runs.actions.edits import CheckedAnswer, check_ahead
from runs.actions.locks import lock_request, save_request
from runs.actions.requests import audit_request, describe_resolution, expire, match_edit, settle
from runs.models import Caller, HitlRequest, Status, Via, fast_sql
from runs.models.access import ANSWERERS
from runs.models.masking import unmasked
from runs.protocol import strict_json
from runs.protocol.answers import Answer
from runs.protocol.errors import Conflict, Forbidden, Invalid, NotFound
from runs.protocol.strict_json import Json


@unmasked()  # An edit is checked before the transaction begins.
def answer(
    request: HitlRequest, given: Answer, *, by: Caller, via: Via = Via.PERSON, any_arguments: bool = False
) -> HitlRequest:
    """The first answer wins. Once this returns, the answer is committed.

    The request comes back still pending if more approvals are due. `any_arguments` widens a scope's rule.
    """
    if request.project_id != by.project.pk:
        raise NotFound("There is no such request.")
    by.require(ANSWERERS, "answer a request")
    if by.user is None:
        raise Forbidden("Only a person can answer a request.")
    given = check_ahead(request, given)
    with transaction.atomic():
        request = lock_request(request)
        expire(request)
        if _is_repeat(request, given, by):
            return request
        if request.is_pending:
            _check_answer(request, given)
            if given.decision == "approve":
                _approve(request, given, by, via, any_arguments)
            else:
                fast_sql.insert([_vote(request, given, by, via)])
                settle(request, given, by=by, via=via)
            return request
    # Outside the transaction, so that an expiry found above is kept.
    raise Conflict(describe_resolution(request), code=f"already_{request.status}")


def submit(request: HitlRequest, given: Answer, by: Caller) -> None:
    answer(request, given, by=by)


def _check_answer(request: HitlRequest, given: CheckedAnswer) -> None:
    if given.revision != request.revision:
        raise Conflict(
            f"the request is at revision {request.revision}, not {given.revision}; read it again",
            field="revision",
            code="stale_revision",
        )
    if given.decision not in request.decisions:
        raise Invalid(f"this request takes {' or '.join(request.decisions)}", field="decision")
    if given.decision != "approve" and given.arguments is not None:
        raise Invalid("go only with the decision 'approve'", field="arguments")
    if given.decision != "approve" and given.scope != "once":
        raise Invalid("goes only with the decision 'approve'", field="scope")
    if given.decision == "respond":
        given.raise_if_refused()
    elif given.value is not None:
        raise Invalid("goes only with the decision 'respond'", field="value")


def _approve(request: HitlRequest, given: CheckedAnswer, by: Caller, via: Via, any_arguments: bool) -> None:
    edit = _edit_in(request, given)
    # Whoever may approve what the agent asked for may edit it, even into something that needs others.
    demands = request.demands if edit is None else request.first_demands
    if refusal := quorum.why_not_in_bulk(request, via) or quorum.unmet_demand(request, demands, by.user):
        raise Forbidden(refusal, code="may_not_approve")
    vote, before = _vote(request, given, by, via), request.arguments
    earlier = quorum.recount(request) if edit is None and request.approvals_given else []
    if edit is not None:
        match_edit(request, edit)
        vote.edit, vote.counts = given.arguments, not quorum.unmet_demand(request, request.demands, by.user)
    if error := scope_refusal(request, given.scope, by):
        raise error
    if any(each.user == by.user for each in earlier):
        return
    request.approvals_given = len(earlier) + vote.counts
    if request.approvals_given < request.approvals_needed:
        _keep_waiting(request, vote, before, by)
        return
    fast_sql.insert([vote])
    if given.scope != "once":
        store_rule(rule_for_scope(request, given.scope, any_arguments=any_arguments), by=by)
    final = Answer(
        decision="approve", reason=_reasons(request) if request.revision or earlier else vote.reason
    )
    approvers = [each.name for each in [*earlier, vote]] if earlier else None
    settle(request, final, by=by, via=via, approvers=approvers)


def _edit_in(request: HitlRequest, given: CheckedAnswer) -> Json | None:
    if given.arguments is None or strict_json.same(given.arguments, request.arguments):
        return None
    edit = given.edit()
    return None if strict_json.same(edit, request.arguments) else edit


def _keep_waiting(request: HitlRequest, vote: Vote, before: Json | None, by: Caller) -> None:
    if vote.edit is not None:
        request.revision += 1  # Earlier votes were for other arguments.
        vote.revision = request.revision
        audit_request(
            "request.edited", request, by, before=before, after=request.arguments, reason=vote.reason
        )
        route_to_approvers(request)
    if vote.counts:
        tally = {"approvals": request.approvals_given, "needed": request.approvals_needed}
        audit_request("request.voted", request, by, revision=request.revision, reason=vote.reason, **tally)
    fast_sql.insert([vote])
    save_request(request)


def _vote(request: HitlRequest, given: Answer, by: Caller, via: Via) -> Vote:
    return Vote(
        request=request,
        user=by.user,
        name=by.name,
        revision=request.revision,
        decision=given.decision,
        value=given.value,
        reason=given.reason or "",
        scope=given.scope,
        via=via,
    )


def _reasons(request: HitlRequest) -> str:
    """The agent must learn why its call was edited, even if the last to approve said nothing."""
    votes = request.votes.filter(revision=request.revision).exclude(counts=False, edit__isnull=True)
    reasons = votes.exclude(reason="").values_list("reason", flat=True)
    return "\n".join(dict.fromkeys(reasons))


def _is_repeat(request: HitlRequest, given: Answer, by: Caller) -> bool:
    """The same person saying the same again, as a retried POST does."""
    if request.is_pending:
        # Only an edit, which raised the revision, makes its own retry look like something else.
        if given.revision != request.revision - 1 or given.arguments is None:
            return False
    elif request.status != Status.ANSWERED:
        return False
    vote = request.votes.filter(user=by.user, revision=request.revision).last()
    if vote is None:
        return False
    if vote.edit is None:
        same_arguments = given.arguments is None or strict_json.same(given.arguments, request.arguments)
    else:
        same_arguments = strict_json.same(given.arguments, vote.edit)
    said = (given.decision, strict_json.storable(given.reason or ""), given.scope)
    return (
        same_arguments
        and said == (vote.decision, vote.reason, vote.scope)
        and strict_json.same(given.value, vote.value)
    )
