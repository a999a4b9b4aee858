"""Keeps each message equal to its request. Only the holder of the lease runs it, in one thread.

It sends a request's present state rather than its events. So updates cannot arrive out of order, and several
changes make one update. A message is due when its request's `version` has moved on, or it was marked as out
of date.
"""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.db.models import Case, F, When
from django.utils import timezone

from reviews.models.notifications import NotificationEvent
from reviews.models.slack import SlackMessage
from reviews.notifications.slack import api
from reviews.notifications.slack.channels import mark_out_of_date
from reviews.notifications.slack.rendering import marker, render_message
from runs.actions.due_rows import for_each_due
from runs.actions.locks import announce
from runs.models import HitlRequest, Via
from runs.protocol import strict_json
from runs.protocol.strict_json import Json

logger = logging.getLogger(__name__)

BATCH = 10
LONGEST_BACKOFF_SECONDS = 60
CLOCK_MARGIN = timedelta(minutes=10)  # Slack's clock may differ from this server's.
# The same message would be refused again. Any other failure is the channel's or Slack's, and may pass.
_FINAL = {"message_not_found", "cant_update_message", "edit_window_closed"}
_FINAL |= {"invalid_blocks", "msg_too_long", "msg_blocks_too_long"}


@dataclass(frozen=True)
class Pause:
    failures: int
    until: float


class Sender:
    def __init__(self, workspace: api.Workspace, holds_lease: Callable[[], bool]) -> None:
        self.workspace, self.holds_lease = workspace, holds_lease
        self.pauses: dict[str, Pause] = {}  # By channel.

    def send_due(self) -> None:
        watched = SlackMessage.objects.filter(is_watched=True, due_at__lte=timezone.now())
        due = watched.exclude(shown_version=F("request__version"))
        # A rule may yet allow a request that the screening model is reading, and then nobody need be asked.
        due = due.exclude(request__screening_job__deferred_until__gt=timezone.now())
        due = due.exclude(channel__in=[channel for channel in self.pauses if self._is_paused(channel)])
        # Updates come first, because a message that is out of date offers buttons that no longer work.
        in_order = due.order_by(Case(When(ts="", then=1), default=0), "-request__risk", "created_at")
        for_each_due("send Slack message", in_order.select_related("target"), self._send, limit=BATCH)

    def _is_paused(self, channel: str) -> bool:
        return channel in self.pauses and time.monotonic() < self.pauses[channel].until

    def _send(self, message: SlackMessage) -> None:
        # Read after the message, so that a change in between shows in the message's `marks`.
        hitl_request = HitlRequest.objects.filter(id=message.request_id).first()
        if hitl_request is None or self._is_paused(message.channel) or not self.holds_lease():
            return
        content = render_message(hitl_request, message.id)
        digest = hashlib.sha256(strict_json.dumps(content).encode()).hexdigest()
        row, error = SlackMessage.objects.filter(pk=message.pk), ""
        try:
            if digest != message.shown_digest and not self._show(message, hitl_request, content):
                return
        except api.SlackFailure as failure:
            error = str(failure)
            if failure.code not in _FINAL:
                self._pause(message.channel, failure)
                # If it worked after all, the message no longer shows what the digest says.
                row.update(error=error, shown_digest="", shown_version=0)
                announce(hitl_request.project_id, "slack")
                return
        self.pauses.pop(message.channel, None)
        if not self.holds_lease():  # This update may have overtaken a later one from the new holder.
            mark_out_of_date(row)
            return
        shown = {"shown_version": hitl_request.version, "shown_digest": digest}
        row.filter(marks=message.marks).update(**shown, error=error, is_watched=hitl_request.is_pending)
        if error != message.error:
            announce(hitl_request.project_id, "slack")

    def _show(self, message: SlackMessage, hitl_request: HitlRequest, content: Json) -> bool:
        """False if another process is posting the message."""
        connection.close()  # Hold no database connection during a slow call.
        if message.may_be_posted and not message.ts:
            since = message.created_at - CLOCK_MARGIN
            message.ts = api.find(
                message.channel, marker(message.id), bot_id=self.workspace.bot_id, since=since
            )
            SlackMessage.objects.filter(pk=message.pk, ts="").update(ts=message.ts)
        if message.ts:
            api.update(message.channel, message.ts, content)
            return True
        is_record = NotificationEvent.RESOLVED in message.target.events and hitl_request.via != Via.RULE
        return self._post(message, content) if hitl_request.is_pending or is_record else True

    def _post(self, message: SlackMessage, content: Json) -> bool:
        """Slack has no idempotency key. So the attempt is stored first, and a retry looks for its result."""
        row = SlackMessage.objects.filter(pk=message.pk)
        # By then, a post whose reply never came has either appeared in the channel or failed.
        settled_at = timezone.now() + timedelta(seconds=settings.SAYSO_LEASE_SECONDS)
        if not row.filter(ts="", due_at=message.due_at).update(may_be_posted=True, due_at=settled_at):
            return False
        connection.close()
        try:
            ts = api.post(message.channel, content)
        except api.SlackFailure as failure:
            if not failure.may_have_worked:
                row.update(may_be_posted=False, due_at=timezone.now())
            raise
        row.update(ts=ts, may_be_posted=False, due_at=timezone.now())
        return True

    def _pause(self, channel: str, failure: api.SlackFailure) -> None:
        failures = self.pauses[channel].failures + 1 if channel in self.pauses else 1
        seconds = failure.retry_after or min(2 ** min(failures, 10), LONGEST_BACKOFF_SECONDS)
        self.pauses[channel] = Pause(failures, time.monotonic() + seconds)
        if failures == 1 and not failure.retry_after:
            logger.warning("Messages for the Slack channel %s must wait. %s", channel, failure)
