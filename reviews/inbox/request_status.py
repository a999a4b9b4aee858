"""A request's status for one reviewer: claim, votes, rules and receipt."""

from dataclasses import dataclass
from functools import cached_property

from django.contrib.auth.models import User
from django.db.models import QuerySet

from reviews.actions.claims import holders
from reviews.actions.quorum import answerers, counted_votes, why_not_approve
from reviews.actions.rules import rule_for_scope, scope_refusal
from reviews.inbox.receipts import Receipt, receipt_for
from reviews.models.groups import Group, Vote
from reviews.models.inbox import Comment
from reviews.models.screening import ScreeningJob
from runs.actions.requests import describe_resolution
from runs.models import Caller, HitlRequest, Status, fast_sql
from runs.protocol.answers import Decision

COMMENTS_SHOWN = 100
_SCOPES = {"session": "Allow for this session", "always": "Always allow"}


def describe_change(hitl_request: HitlRequest) -> str:
    """The message for someone who has another revision of a pending request on screen."""
    if hitl_request.type_as_asked:
        return "Sayso was restored from a backup, and what you see is out of date."
    edit = hitl_request.votes.filter(edit__isnull=False).last()
    return f"{edit.name if edit else 'Someone'} edited this request, so what you see is out of date."


@dataclass(frozen=True)
class Scope:
    name: str
    label: str
    rule: str
    wide_rule: str


class RequestStatus:
    def __init__(self, hitl_request: HitlRequest, caller: Caller, seen_revision: int | None = None) -> None:
        self.request, self.caller = hitl_request, caller
        self.takes_approval = Decision.APPROVE in hitl_request.decisions
        self.seen_revision = hitl_request.revision if seen_revision is None else seen_revision

    @property
    def is_open(self) -> bool:
        return self.request.is_pending and not self.request.is_overdue

    @property
    def is_stale(self) -> bool:
        return self.seen_revision != self.request.revision

    @property
    def why_stale(self) -> str:
        return describe_change(self.request)

    @property
    def resolution(self) -> str:
        if self.request.is_pending:
            return "The deadline has passed."
        if self.request.status == Status.ANSWERED and self.request.resolved_by == self.caller.user:
            return f"Your answer is saved: {self.request.outcome}."
        return describe_resolution(self.request)

    @cached_property
    def own_vote(self) -> Vote | None:
        """This reviewer's latest vote. It tells a page whose POST got no reply what was saved."""
        has_votes = not self.request.is_pending or self.request.approvals_given or self.request.revision
        return self.request.votes.filter(user=self.caller.user).last() if has_votes else None

    @cached_property
    def receipt(self) -> Receipt:
        return receipt_for(self.request, self.caller)

    @cached_property
    def other_holder(self) -> str:
        holder = holders([self.request.id]).get(self.request.id, "")
        return "" if holder == self.caller.name else holder

    @cached_property
    def is_being_screened(self) -> bool:
        return self.request.is_pending and fast_sql.exists(ScreeningJob, request=self.request.id)

    @cached_property
    def cannot_approve(self) -> str:
        return why_not_approve(self.request, self.caller) if self.takes_approval else ""

    @cached_property
    def votes(self) -> list[Vote]:
        return list(counted_votes(self.request)) if self.request.approvals_needed > 1 else []

    @cached_property
    def last_edit(self) -> Vote | None:
        return self.request.votes.filter(edit__isnull=False).last() if self.request.revision else None

    @cached_property
    def editor(self) -> str:
        """Who made the approved edit. With several approvals, this may not be the last approver."""
        vote = self.request.votes.filter(edit__isnull=False).last() if self.request.edited else None
        return vote.name if vote else self.request.resolved_by_name

    @property
    def approvers(self) -> list[str]:
        return [vote.name for vote in self.votes] or [self.request.resolved_by_name]

    @property
    def has_own_approval(self) -> bool:
        return any(vote.user_id == getattr(self.caller.user, "pk", 0) for vote in self.votes)

    @cached_property
    def scopes(self) -> list[Scope]:
        scopes = []
        for name, label in _SCOPES.items():
            if self.takes_approval and not scope_refusal(self.request, name, self.caller):
                rules = (rule_for_scope(self.request, name, any_arguments=wide) for wide in (False, True))
                scopes.append(Scope(name, label, *(rule.sentence for rule in rules)))
        return scopes

    @cached_property
    def comments(self) -> list[Comment]:
        return list(self.request.comments.order_by("-pk")[:COMMENTS_SHOWN])[::-1]

    @property
    def groups(self) -> QuerySet[Group]:
        return Group.objects.filter(project=self.caller.project)

    @property
    def people(self) -> QuerySet[User]:
        return answerers(self.caller.project.pk)
