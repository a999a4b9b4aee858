"""Standard Webhooks: one signed POST for each notification."""

import base64
import json
import secrets

from django.utils import timezone

from reviews.models.notifications import Delivery
from runs.protocol.errors import Invalid

TIMEOUT_SECONDS = 10


def new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def check(address: str) -> str:
    """Validate an address and return its host. The path may be a credential."""
    import httpx2

    try:
        url = httpx2.URL(address)
        if url.scheme in ("http", "https") and url.host:
            return url.host
    except (httpx2.InvalidURL, UnicodeError):
        pass
    raise Invalid("must be an http:// or https:// address", field="address")


def send(address: str, secret: str, delivery: Delivery) -> str | None:
    """Returns the error, or None. Redirects are not followed, and the response body is not read."""
    import httpx2
    from standardwebhooks.webhooks import Webhook

    now, message_id = timezone.now(), f"msg_{delivery.message_id.hex}"
    payload = {"type": delivery.event, "timestamp": delivery.created_at.isoformat(), "data": delivery.data}
    body = json.dumps(payload)
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign(message_id, now, body),
    }
    try:
        with httpx2.stream("POST", address, content=body, headers=headers, timeout=TIMEOUT_SECONDS) as reply:
            return None if reply.is_success else f"It answered {reply.status_code}."
    except httpx2.HTTPError as error:
        return f"It could not be reached: {error or type(error).__name__}."
