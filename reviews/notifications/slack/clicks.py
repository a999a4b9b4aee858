"""A click is stored before Slack is acknowledged, and marked as applied in its answer's transaction.

So a crash loses none, and a repeat acts once.
"""

import logging
from dataclasses import asdict, dataclass
from datetime import timedelta

from django.conf import settings
from django.db import connection, transaction
from django.urls import reverse
from django.utils import timezone

from reviews.actions.answers import answer
from reviews.actions.claims import renew
from reviews.actions.quorum import why_not_approve
from reviews.inbox.request_status import describe_change
from reviews.inbox.request_text import RequestText
from reviews.models.slack import SlackClick, SlackMessage
from reviews.notifications.slack import api
from reviews.notifications.slack.channels import mark_out_of_date
from reviews.notifications.slack.links import SlackUser, linked_account
from reviews.notifications.slack.offer import Action, Offer
from reviews.notifications.slack.rendering import render_dialog, render_notice
from runs.actions.due_rows import for_each_due
from runs.actions.edits import check_ahead
from runs.actions.locks import lock_request
from runs.actions.requests import describe_resolution
from runs.encryption import seal, unseal
from runs.masking.readers import Reader
from runs.models import Caller, HitlRequest, Status
from runs.models.access import has_current_access
from runs.protocol.answers import Answer, Decision
from runs.protocol.errors import Conflict, Forbidden, Invalid, NotFound, Refused

logger = logging.getLogger(__name__)

RETRY = timedelta(seconds=15)
REPLY_WITHIN = timedelta(hours=1)  # A later reply would only puzzle its reader.
RETENTION = timedelta(days=7)
BATCH = 50


@dataclass(frozen=True, kw_only=True)
class Click:
    team_id: str  # The workspace of the click. The user's own differs in a channel that is shared.
    user_team_id: str
    user_id: str
    channel: str
    message_id: str
    revision: int  # The one that the message showed.
    action: str
    option: int = 0
    trigger_id: str = ""
    typed: str | None = None  # None unless a dialog was submitted.

    @property
    def opens_dialog(self) -> bool:
        return self.action in (Action.DENY, Action.REPLY) and self.typed is None


def store(key: str, click: Click) -> SlackClick | None:
    """None for a repeat. The caller should `finish` the click. If it does not, `finish_due` will."""
    new = {"sealed": seal(asdict(click)), "due_at": timezone.now() + RETRY}
    stored, is_new = SlackClick.objects.get_or_create(key=key, defaults=new)
    return stored if is_new else None


def take_over() -> None:
    """A new holder of the lease need not wait for the last one to finish its clicks."""
    SlackClick.objects.filter(due_at__isnull=False).update(due_at=timezone.now())


def finish_due(workspace: api.Workspace) -> None:
    now = timezone.now()
    due = SlackClick.objects.filter(due_at__lte=now).order_by("due_at", "pk")
    for_each_due("finish Slack click", due, lambda stored: finish(stored, workspace), limit=BATCH)
    old = SlackClick.objects.filter(created_at__lt=now - RETENTION, due_at=None)
    if keys := list(old.values_list("pk", flat=True)[:BATCH]):
        SlackClick.objects.filter(pk__in=keys).delete()


def finish(stored: SlackClick, workspace: api.Workspace) -> None:
    """Apply the click unless that has been done, and then tell the person whatever they need to know."""
    row, click = SlackClick.objects.filter(pk=stored.pk), Click(**unseal(stored.sealed))
    if not stored.is_applied:
        _apply(stored, click, workspace)
    if reply := row.values_list("reply", flat=True).first():
        connection.close()
        try:
            api.tell(click.channel, click.user_id, render_notice(reply))
        except api.SlackFailure as failure:
            may_pass = failure.may_have_worked or failure.code == "ratelimited"
            if may_pass and timezone.now() - stored.created_at < REPLY_WITHIN:
                row.update(due_at=timezone.now() + (timedelta(seconds=failure.retry_after) or RETRY))
                return
            logger.warning("The Slack user %s was not told about their click. %s", click.user_id, failure)
    row.update(due_at=None, sealed="", reply="")


def _apply(stored: SlackClick, click: Click, workspace: api.Workspace) -> None:
    unapplied = SlackClick.objects.filter(pk=stored.pk, is_applied=False)
    messages = SlackMessage.objects.filter(pk=click.message_id)
    message = messages.select_related("request__invocation", "request__project").first()
    try:
        if not click.team_id == click.user_team_id == workspace.team_id:
            raise Forbidden("Only members of the Slack workspace that Sayso is installed in can answer.")
        if message is None or message.channel != click.channel:
            raise NotFound("Sayso no longer follows this message. Look for the request in the inbox.")
        hitl_request = message.request
        by = _caller(click, hitl_request)
        if click.opens_dialog:
            _open_dialog(click, hitl_request, by)
            unapplied.update(is_applied=True)
            return
        given = check_ahead(hitl_request, _answer_in(click, hitl_request))
        with transaction.atomic():
            if unapplied.update(is_applied=True):
                reply = _answer(click, lock_request(hitl_request), given, by)
                SlackClick.objects.filter(pk=stored.pk).update(reply=reply)
    except Refused as refusal:
        # An action reads stored values, and its refusal may quote a secret.
        cause = (
            Reader().masker_of(message.request.invocation_id).text(refusal.cause)
            if message
            else refusal.cause
        )
        unapplied.update(is_applied=True, reply=f"That did not count. {cause}")
        if isinstance(refusal, Conflict):  # The person saw an old message, so an update may have been lost.
            mark_out_of_date(messages)


def _caller(click: Click, hitl_request: HitlRequest) -> Caller:
    user = linked_account(SlackUser(click.team_id, click.user_id))
    if user is None:
        raise Forbidden(
            "Your Slack user is not linked to a Sayso account. Link it under Settings → Slack "
            f"({settings.SAYSO_URL.partition('://')[2]}{reverse('slack')}), and click again."
        )
    if user.is_active and not has_current_access(user):
        raise Forbidden("Your single sign-on has run out. Sign in to Sayso again, and then click again.")
    by = Caller.for_user(user, hitl_request.project)
    if by is None or not by.may_answer:
        raise Forbidden(f"Your account, {user.username}, may not answer requests in this project.")
    return by


def _check(click: Click, hitl_request: HitlRequest) -> None:
    """Refuse a click that the request's message, as it would be now, has no button for."""
    if hitl_request.is_overdue:
        raise Conflict("The deadline has passed.")
    if not hitl_request.is_pending:
        raise Conflict(describe_resolution(hitl_request))
    if click.revision != hitl_request.revision:
        raise Conflict(f"{describe_change(hitl_request)} Read the new version first.")
    offer = Offer(hitl_request)
    if click.action not in offer.actions:
        raise Conflict(f"Open this request in Sayso to answer it. {offer.obstacle}".strip())


def _open_dialog(click: Click, hitl_request: HitlRequest, by: Caller) -> None:
    _check(click, hitl_request)
    state = f"{click.message_id}:{click.revision}:{click.channel}"
    try:
        api.open_dialog(click.trigger_id, render_dialog(hitl_request, click.action, state))
    except api.SlackFailure as failure:
        raise Refused(f"The dialog could not be opened, so click again. {failure}") from None
    renew(hitl_request, "slack", by=by)  # As in the inbox, others now see that someone has it open.


def _answer_in(click: Click, hitl_request: HitlRequest) -> Answer:
    match click.action:
        case Action.APPROVE:
            return Answer(decision=Decision.APPROVE, revision=click.revision)
        case Action.DENY:
            return Answer(decision=Decision.DENY, reason=click.typed or None, revision=click.revision)
        case Action.REPLY:
            return Answer(decision=Decision.RESPOND, value=click.typed, revision=click.revision)
    options = RequestText(hitl_request).options
    if click.action != Action.OPTION or not 1 <= click.option <= len(options):
        raise Invalid("That is not one of the answers that this request takes.")
    return Answer(decision=Decision.RESPOND, value=options[click.option - 1].value, revision=click.revision)


def _answer(click: Click, hitl_request: HitlRequest, given: Answer, by: Caller) -> str:
    """Returns what to tell the person, if the updated message will not say it. Hold the run's lock."""
    if hitl_request.status == Status.ANSWERED and hitl_request.resolved_by == by.user:
        return f"Nothing changed, because your earlier answer is saved: {hitl_request.outcome}."
    _check(click, hitl_request)
    if given.decision == Decision.APPROVE and (refusal := why_not_approve(hitl_request, by)):
        raise Forbidden(refusal)
    answered = answer(hitl_request, given, by=by, source={"source": "slack", "slack_user": click.user_id})
    missing = answered.approvals_needed - answered.approvals_given
    return f"Your approval is saved. The request needs {missing} more." if answered.is_pending else ""
