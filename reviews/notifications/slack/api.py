"""Calls to Slack's Web API. None is retried here: a repeated post could make a second message."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from http.client import HTTPException

from django.conf import settings
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError, SlackClientError

from runs.protocol.strict_json import Json

TIMEOUT_SECONDS = 10
LONGEST_PAUSE_SECONDS = 3600

_INERT: Json = {"parse": "none", "link_names": False}
# Slack says of these that part of the call may have taken effect.
_UNCERTAIN = ("internal_error", "fatal_error", "request_timeout", "service_unavailable")
_ADVICE = {
    "channel_not_found": "Check the channel’s ID, and invite the app to the channel.",
    "not_in_channel": "Invite the app to the channel.",
    "is_archived": "The channel is archived.",
    "missing_scope": "Give the app the scopes in the manifest, and install it again.",
    "ratelimited": "Sayso waits for as long as Slack asks.",
    **dict.fromkeys(
        ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive"),
        "The token is wrong or revoked.",
    ),
}


class SlackFailure(Exception):
    """Its text is fit for a page or a log, and holds no token."""

    def __init__(self, text: str, *, code: str = "", retry_after: float = 0) -> None:
        super().__init__(text)
        self.code, self.retry_after = code, retry_after

    @property
    def may_have_worked(self) -> bool:
        return not self.code or self.code in _UNCERTAIN


@dataclass(frozen=True)
class Workspace:
    team_id: str
    name: str
    bot_id: str


def web_client() -> WebClient:
    return WebClient(
        settings.SAYSO_SLACK_BOT_TOKEN,
        base_url=settings.SAYSO_SLACK_API_URL,
        timeout=TIMEOUT_SECONDS,
        retry_handlers=[],
    )


@contextmanager
def _calling(what: str) -> Iterator[WebClient]:
    try:
        yield web_client()
    except SlackApiError as error:
        reply = error.response
        code = "ratelimited" if reply.status_code == 429 else str(reply.get("error"))
        if reply.status_code >= 500 or not code.isidentifier():
            raise SlackFailure(f"Slack answered {what} with HTTP {reply.status_code}.") from None
        pause = str(reply.headers.get("Retry-After", ""))
        raise SlackFailure(
            f"Slack refused {what}: {code[:50]}. {_ADVICE.get(code, '')}".strip(),
            code=code,
            retry_after=min(int(pause), LONGEST_PAUSE_SECONDS) if pause.isdecimal() else 0,
        ) from None
    except (OSError, HTTPException, SlackClientError) as error:
        raise SlackFailure(f"Slack could not be reached: {str(error)[:150]}.") from None


def identify() -> Workspace:
    with _calling("SAYSO_SLACK_BOT_TOKEN") as client:
        reply = client.auth_test()
    return Workspace(reply["team_id"], reply["team"], reply["bot_id"])


def socket_address() -> str:
    with _calling("SAYSO_SLACK_APP_TOKEN") as client:
        return client.apps_connections_open(app_token=settings.SAYSO_SLACK_APP_TOKEN)["url"]


def post(channel: str, content: Json) -> str:
    """Returns the new message's `ts`."""
    with _calling("the message") as client:
        options: Json = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
        return client.chat_postMessage(channel=channel, **content, **options, **_INERT)["ts"]


def update(channel: str, ts: str, content: Json) -> None:
    with _calling("the update") as client:
        client.chat_update(channel=channel, ts=ts, **content, **_INERT)


def find(channel: str, block_id: str, *, bot_id: str, since: datetime) -> str:
    """The `ts` of the app's own message that has this block, or empty if there is none."""
    with _calling("a look at the channel") as client:
        for page in client.conversations_history(
            channel=channel, oldest=f"{since.timestamp():.6f}", limit=200
        ):
            for message in page["messages"]:
                block_ids = [block.get("block_id") for block in message.get("blocks", ())]
                if message.get("bot_id") == bot_id and block_id in block_ids:
                    return message["ts"]
    return ""


def tell(channel: str, user: str, content: Json) -> None:
    """Send a message that only this user sees."""
    try:
        with _calling("a private reply") as client:
            client.chat_postEphemeral(channel=channel, user=user, **content, **_INERT)
    except SlackFailure as failure:
        if failure.code != "user_not_in_channel":  # A public channel can be read without joining it.
            raise
        post(user, content)


def open_dialog(trigger_id: str, view: Json) -> None:
    with _calling("the dialog") as client:
        client.views_open(trigger_id=trigger_id, view=view)
