"""Slack, email and the other services of Apprise."""

from typing import Any

from reviews.models.notifications import Delivery
from reviews.notifications.content import compose
from runs.protocol.errors import Invalid

TITLE_MARKUP = 16  # Room for the tags that Apprise may put around a title.


def check(address: str) -> str:
    """Validate an address and return its service's name. Any other part of it may be a credential."""
    from apprise import Apprise

    service = Apprise.instantiate(address)
    if service is None:
        raise Invalid("is not an Apprise address, such as slack://… or mailtos://…", field="address")
    return str(service.service_name)


def send(address: str, deliveries: list[Delivery]) -> str | None:
    """Send the deliveries as one message. Returns the error, or None."""
    from apprise import Apprise, NotifyFormat

    services = Apprise(address)
    title, body = compose(
        [(each.event, each.data) for each in deliveries],
        lambda title, body: all(_fits(service, title, body) for service in services),
    )
    if not services.notify(body, title, body_format=NotifyFormat.TEXT):
        return "The service could not be reached, or refused the message. Check its address and credentials."
    return None


def _fits(service: Any, title: str, body: str) -> bool:
    """Whether the service accepts this length. Apprise does not check, and every retry would fail."""
    from apprise import NotifyFormat, OverflowMode
    from apprise.conversion import convert_between

    if service.overflow_mode == OverflowMode.SPLIT:  # The address asks for several messages.
        return True
    formats = service.notify_format if isinstance(service.notify_format, tuple) else (service.notify_format,)
    if service.overflow_amalgamate_title or service.title_maxlen <= 0:
        body = f"{title}\r\n{body}"
    if 0 < service.body_max_line_count < len(body.splitlines()):
        return False
    if NotifyFormat.TEXT not in formats:
        body = convert_between(NotifyFormat.TEXT, formats[0], body)
    # In UTF-16 units, as some services count.
    length = len(body.encode("utf-16-le")) // 2 + TITLE_MARKUP
    return length <= service.body_maxlen or service.body_maxlen <= 0
