"""What Slack sends through the socket: clicks, submitted dialogs and the `/sayso` command."""

import hashlib
import json
import logging
from collections.abc import Callable
from uuid import UUID

from django.conf import settings
from django.urls import reverse

from reviews.inbox.answer_form import read_denial
from reviews.notifications.slack import clicks, links
from reviews.notifications.slack.api import Workspace
from reviews.notifications.slack.block_kit import button
from reviews.notifications.slack.clicks import Click
from reviews.notifications.slack.offer import Action
from reviews.notifications.slack.rendering import OPEN_IN_INBOX, QUICK_REASON, TYPED, render_notice
from runs.protocol.errors import Refused
from runs.protocol.strict_json import Json

logger = logging.getLogger(__name__)

Acknowledge = Callable[[Json | None], None]


def receive(kind: str, payload: Json, workspace: Workspace, acknowledge: Acknowledge) -> None:
    """Slack wants the acknowledgement within 3 seconds, so only one small write comes before it.

    If that write fails, nothing is acknowledged, and Slack shows the person that the click failed.
    """
    if kind == "slash_commands":
        acknowledge(_run_command(payload, workspace))
        return
    try:
        found = _read_click(payload) if kind == "interactive" else None
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        logger.warning("Slack sent an interaction that Sayso cannot read: %s", type(error).__name__)
        return
    if found is None:
        acknowledge(None)
        return
    key, click = found
    if click.action == Action.REPLY and click.typed == "":
        acknowledge({"response_action": "errors", "errors": {TYPED: "An answer cannot be blank."}})
        return
    stored = clicks.store(key, click)
    try:
        acknowledge(None)
    finally:
        if stored:
            clicks.finish(stored, workspace)


def _read_click(payload: Json) -> tuple[str, Click] | None:
    """The click, and a key that its copies share. The envelope's own id may differ between them."""
    if payload["type"] == "block_actions":
        pressed = payload["actions"][0]
        if pressed["action_id"] == OPEN_IN_INBOX:
            return None
        action, _, option = pressed["action_id"].partition(":")
        message_id, revision = pressed["value"].split(":")
        channel, occasion = payload["channel"]["id"], pressed["action_ts"]
        more = {"option": int(option or 0), "trigger_id": payload["trigger_id"]}
    elif payload["type"] == "view_submission":
        view = payload["view"]
        message_id, revision, channel = view["private_metadata"].split(":")
        action, occasion = view["callback_id"], view["id"]
        more = {"typed": _typed_in(view["state"]["values"], action)}
    else:
        return None
    team_id = (payload["team"] or {}).get("id", "")
    click = Click(
        team_id=team_id,
        user_team_id=payload["user"].get("team_id", team_id),
        user_id=payload["user"]["id"],
        channel=channel,
        message_id=UUID(message_id).hex,
        revision=abs(int(revision)),
        action=action,
        **more,
    )
    same = [occasion, click.user_team_id, click.user_id, click.message_id, action, click.option]
    return hashlib.sha256(json.dumps(same).encode()).hexdigest(), click


def _typed_in(values: Json, action: str) -> str:
    typed = (values.get(TYPED, {}).get(TYPED, {}).get("value") or "").strip()
    picked = values.get(QUICK_REASON, {}).get(QUICK_REASON, {}).get("selected_option")
    return read_denial(picked["value"], typed) if picked and action == Action.DENY else typed


def _run_command(payload: Json, workspace: Workspace) -> Json:
    """The reply goes in the acknowledgement, and only the sender sees it."""
    sender = links.SlackUser(payload["team_id"], payload["user_id"], payload.get("user_name", ""))
    verb, _, code = " ".join(payload.get("text", "").split()).partition(" ")
    try:
        if sender.team_id != workspace.team_id:
            text = "Only members of the Slack workspace that Sayso is installed in can link an account."
        elif verb.lower() == "link" and code:
            account = links.receive_code(code, sender)
            text = f"One step is left. In Sayso, as {account}, confirm that you are {sender.id}."
        elif verb.lower() == "unlink":
            was = links.unlink_from_slack(sender)
            text = f"You are no longer linked to {was}." if was else "You were not linked to an account."
        elif linked := links.linked_account(sender):
            text = f"Your clicks count as {linked}. To end that, send “/sayso unlink”."
        else:
            text = "To answer requests here, get a code in Sayso, and send “/sayso link CODE”."
    except Refused as refusal:
        text = refusal.cause
    reply = render_notice(text)
    link = button("Open Sayso", OPEN_IN_INBOX, url=settings.SAYSO_URL + reverse("slack"))
    reply["blocks"].append({"type": "actions", "elements": [link]})
    return reply | {"response_type": "ephemeral"}
