"""A Slack channel as a notification target, and the rows that say which messages it should have."""

import re

from django.conf import settings
from django.db.models import F, QuerySet

from reviews.models.notifications import Delivery, Target
from reviews.models.slack import SlackMessage
from reviews.notifications.content import compose
from runs.models import HitlRequest
from runs.protocol.errors import Invalid

_CHANNEL = re.compile(r"(?:https://[\w.-]+/(?:archives|client/\w+)/)?([CG][A-Z0-9]{6,20})/?")
_OFF = "Slack is off. Set SAYSO_SLACK_BOT_TOKEN and SAYSO_SLACK_APP_TOKEN for every process."


def check(address: str) -> str:
    """Return the channel's id, given it or a link to the channel."""
    if not (found := _CHANNEL.fullmatch(address.strip())):
        cause = "must be a channel’s ID, such as C0123456789, or its link, and not its name"
        raise Invalid(cause, field="address")
    if not settings.SAYSO_SLACK:
        raise Invalid("needs the Slack app, which is off: see Settings → Slack", field="kind")
    return found[1]


def send(channel: str, deliveries: list[Delivery]) -> str | None:
    """Send tests and ended runs, which take no answer, as one message. Returns the error, or None."""
    if not settings.SAYSO_SLACK:
        return _OFF
    from reviews.notifications.slack import api, block_kit

    title, body = compose(
        [(each.event, each.data) for each in deliveries],
        lambda _, body: block_kit.length(body) <= block_kit.SECTION,
    )
    try:
        api.post(channel, {"text": title, "blocks": [block_kit.section(title), block_kit.section(body)]})
    except api.SlackFailure as failure:
        return str(failure)
    return None


def add_messages(hitl_request: HitlRequest, targets: list[Target]) -> None:
    """Give the request a message in each target's channel, unless it has one. Hold the run's lock."""
    messages = [SlackMessage(request=hitl_request, target=each, channel=each.hint) for each in targets]
    SlackMessage.objects.bulk_create(messages, ignore_conflicts=True)


def watch_again(hitl_request: HitlRequest) -> None:
    """For changes that the sender would miss: a withdrawal after the last update, or a model's verdict."""
    if settings.SAYSO_SLACK:
        mark_out_of_date(hitl_request.slack_messages.all())


def doubt_after_restore(hitl_request: HitlRequest) -> None:
    """The old server may have posted or changed a message after the backup was made."""
    hitl_request.slack_messages.filter(ts="").update(may_be_posted=True)
    mark_out_of_date(hitl_request.slack_messages.all())


def mark_out_of_date(messages: QuerySet[SlackMessage]) -> None:
    messages.update(is_watched=True, marks=F("marks") + 1, shown_version=0, shown_digest="")
