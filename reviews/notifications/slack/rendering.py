"""A request as a Slack message, and the dialogs in which a person types a reason or an answer."""

from uuid import UUID

from django.conf import settings

from reviews.actions.quorum import counted_votes
from reviews.inbox.answer_form import QUICK_REASONS
from reviews.inbox.context import Context
from reviews.inbox.request_text import RequestText
from reviews.notifications.slack import block_kit
from reviews.notifications.slack.block_kit import button, confirmation, markup, note, plain_text, section
from reviews.notifications.slack.escaping import exact, fallback, prose
from reviews.notifications.slack.offer import Action, Offer
from runs.masking.readers import masked
from runs.models import HitlRequest, Status, Via
from runs.protocol.strict_json import Json
from runs.schema_forms.summary import shorten

OPEN_IN_INBOX = "open"
TYPED, QUICK_REASON = "typed", "quick_reason"  # The dialogs' fields.
EXCERPT = 600
TYPED_CHARACTERS = 3000  # Slack's limit.


def marker(message_id: UUID) -> str:
    """The id of a message's first block, by which the message is found if Slack's reply was lost."""
    return f"sayso-{message_id.hex}"


@masked()
def render_message(hitl_request: HitlRequest, message_id: UUID) -> Json:
    """The `text` and `blocks` of a request's message."""
    text, offer = RequestText(hitl_request), Offer(hitl_request)
    state = "Waiting" if hitl_request.is_pending else hitl_request.outcome.capitalize()
    title = plain_text(prose(f"{state}: {text.title}"), block_kit.HEADER)
    blocks = [{"type": "header", "block_id": marker(message_id), "text": title}, note(_facts(text))]
    for part in offer.parts:
        blocks += [markup(f"*{part.heading}*"), section(part.text if offer.fits else part.start)]
    if reason := Context(hitl_request).reason.strip():
        blocks += [markup("*Why, in the agent’s words*"), section(_excerpt(reason))]
    blocks += _verdict(hitl_request)
    blocks += _status(text, offer) if hitl_request.is_pending else _outcome(hitl_request)
    buttons = _buttons(text, offer, message_id) if hitl_request.is_pending else []
    link = button("Open in Sayso", OPEN_IN_INBOX, url=settings.SAYSO_URL + hitl_request.get_absolute_url())
    # A new revision gets a new block, so that Slack carries nothing over from the old buttons.
    blocks.append(
        {"type": "actions", "block_id": f"answers-{hitl_request.revision}", "elements": [*buttons, link]}
    )
    return {"text": fallback(f"{state}: {text.summary} ({hitl_request.agent})"), "blocks": blocks}


def _excerpt(text: str) -> str:
    return prose(shorten(" ".join(text[: EXCERPT * 2].split()), EXCERPT))


def _facts(text: RequestText) -> str:
    hitl_request = text.request
    facts = [
        text.risk and f"{text.risk.capitalize()} risk",
        text.command_kind and f"Riskiest part: {text.command_kind}",
        f"Project {hitl_request.project.slug}",
        f"Agent {hitl_request.agent}",
        hitl_request.invocation.token_name and f"Token {hitl_request.invocation.token_name}",
        hitl_request.rule_name and f"Rule “{hitl_request.rule_name}”",
    ]
    return prose(" · ".join(filter(None, facts)))


def _verdict(hitl_request: HitlRequest) -> list[Json]:
    if not (opinion := hitl_request.screening) or hitl_request.type_as_asked:
        return []
    when = "Before the edit: " if hitl_request.edited or hitl_request.revision else ""
    said = f"{when}{opinion['verdict']}, says the model {opinion['model']}. {opinion['reason']}"
    return [markup("*A model’s verdict, which may be wrong*"), section(_excerpt(said[:1].upper() + said[1:]))]


def _status(text: RequestText, offer: Offer) -> list[Json]:
    hitl_request = text.request
    lines = [hitl_request.rule_note, text.warning, _edit(hitl_request)]
    if text.opens_shell:
        lines.append("This starts a shell or interpreter. Sayso will not see what the agent types into it.")
    if hitl_request.approvals_needed > 1:
        names = ", ".join(vote.name for vote in counted_votes(hitl_request))
        tally = f"{hitl_request.approvals_given} of {hitl_request.approvals_needed} approvals"
        lines.append(f"{tally}: {names}." if names else f"{tally}.")
    if hitl_request.approver_groups:
        lines.append(f"Only members of {' and '.join(hitl_request.approver_groups)} may approve.")
    if hitl_request.bars_starter:
        lines.append("Whoever started the run may not approve.")
    if assignment := getattr(hitl_request, "assignment", None):
        if assignment.group_id or assignment.user_id:
            was_escalated = "Escalated. " if assignment.escalated_at else ""
            lines.append(f"{was_escalated}Assigned to {assignment}.")
        if assignment.reminded_at:
            lines.append("Still waiting after a reminder.")
    if offer.obstacle:
        lines.append(f"Open it in Sayso to answer. {offer.obstacle}")
    blocks = [markup("*Before you answer*"), _lines(lines)] if any(lines) else []
    if deadline := hitl_request.expires_at:
        in_own_zone = f"<!date^{int(deadline.timestamp())}^{{date_short_pretty}} at {{time}}"
        blocks.append(markup(f"Expires {in_own_zone}|{deadline:%Y-%m-%d %H:%M} UTC>"))
    return blocks


def _lines(lines: list[str]) -> Json:
    return section("\n".join(_excerpt(line) for line in lines if line))


def _edit(hitl_request: HitlRequest) -> str:
    vote = hitl_request.votes.filter(edit__isnull=False).last() if hitl_request.revision else None
    if vote is None:
        return ""
    return f"{vote.name} edited the arguments" + (f": “{vote.reason}”" if vote.reason else ".")


def _outcome(hitl_request: HitlRequest) -> list[Json]:
    if hitl_request.status == Status.EXPIRED:
        lines = ["It expired before anyone answered."]
    elif hitl_request.is_approved and hitl_request.approvals_needed > 1:
        names = " and ".join(vote.name for vote in counted_votes(hitl_request))
        lines = [f"Approved by {names or hitl_request.resolved_by_name}.", _edit(hitl_request)]
    else:
        lines = [f"{hitl_request.outcome.capitalize()} by {hitl_request.decided_by}."]
    if hitl_request.value is not None and hitl_request.via != Via.CALLBACK:
        value = hitl_request.value
        lines.append(f"Answer: {value if isinstance(value, str) else exact(value)}")
    if hitl_request.reason:
        lines.append(f"Reason: {hitl_request.reason}")
    return [markup("*Outcome*"), _lines(lines)]


def _buttons(text: RequestText, offer: Offer, message_id: UUID) -> list[Json]:
    hitl_request, actions, buttons = text.request, offer.actions, []
    shown = f"{message_id.hex}:{hitl_request.revision}"
    if Action.APPROVE in actions:
        # The message may have changed under the reader's eyes, so the dialog names any edit first.
        edited = "The arguments were edited. " if hitl_request.revision else ""
        flagged = "The screening model calls this unsafe. " if hitl_request.is_flagged else ""
        call = prose(
            f"{edited}{flagged}{text.summary}\n\nThis approves all of the request, as the message shows it."
        )
        confirm = confirmation("Approve this?", call, "Approve")
        buttons.append(button("Approve", Action.APPROVE, value=shown, style="primary", confirm=confirm))
    for number, option in enumerate(offer.options if Action.OPTION in actions else [], 1):
        label = prose(f"{number}. {' '.join(option.label.split())}")
        confirm = confirmation("Send this answer?", label, "Send")
        buttons.append(button(label, f"{Action.OPTION}:{number}", value=shown, confirm=confirm))
    if Action.REPLY in actions:
        buttons.append(button("Write an answer…", Action.REPLY, value=shown))
    if Action.DENY in actions:
        buttons.append(button(f"{text.verbs['deny']}…", Action.DENY, value=shown, style="danger"))
    return buttons


@masked()
def render_dialog(hitl_request: HitlRequest, action: str, state: str) -> Json:
    """The modal for `Action.DENY` or `Action.REPLY`. Slack returns `state` with what was typed."""
    text, is_denial = RequestText(hitl_request), action == Action.DENY
    blocks = [section(prose(text.summary))]
    if is_denial:
        reasons = [{"text": plain_text(each), "value": str(n)} for n, each in enumerate(QUICK_REASONS, 1)]
        menu = {"type": "static_select", "options": reasons}
        blocks.append(_input(QUICK_REASON, "Quick reason", menu, optional=True))
    box = {"type": "plain_text_input", "multiline": True, "max_length": TYPED_CHARACTERS}
    label = "Why? The agent reads this" if is_denial else "Your answer"
    verb = plain_text(text.verbs["deny"] if is_denial else "Answer", block_kit.DIALOG_TITLE)
    return {
        "type": "modal",
        "callback_id": action,
        "private_metadata": state,
        "title": verb,
        "submit": verb,
        "close": plain_text("Cancel"),
        "blocks": [*blocks, _input(TYPED, label, box, optional=is_denial)],
    }


def _input(name: str, label: str, element: Json, *, optional: bool) -> Json:
    field = {"type": "input", "block_id": name, "label": plain_text(label), "optional": optional}
    return field | {"element": element | {"action_id": name}}


def render_notice(text: str) -> Json:
    """A message that is only text, which may quote an agent."""
    return {"text": fallback(shorten(text, EXCERPT)), "blocks": [section(prose(text))]}
