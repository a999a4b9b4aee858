"""Taking an approval back."""

from django.db import transaction

from reviews.actions.quorum import recount, standing_votes
from runs.actions.locks import lock_request, save_request
from runs.actions.requests import audit_request, cancel
from runs.models import Caller, HitlRequest
from runs.models.access import ANSWERERS
from runs.protocol.errors import Conflict


@transaction.atomic
def withdraw_approval(hitl_request: HitlRequest, *, by: Caller) -> None:
    """While a request waits for more approvals, strike this person's. After that, cancel the request."""
    by.require(ANSWERERS, "withdraw an approval")
    hitl_request = lock_request(hitl_request)
    if not hitl_request.is_pending:
        cancel(hitl_request, by=by, reason="The approval was withdrawn.")
        return
    if not standing_votes(hitl_request).filter(user=by.user).update(counts=False):
        raise Conflict("You have no approval on this request to withdraw. Deny it instead.")
    hitl_request.approvals_given = len(recount(hitl_request))
    save_request(hitl_request)
    tally = {"approvals": hitl_request.approvals_given, "needed": hitl_request.approvals_needed}
    audit_request("request.vote_withdrawn", hitl_request, by, revision=hitl_request.revision, **tally)
