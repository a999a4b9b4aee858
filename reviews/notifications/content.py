"""What a notification says. Secrets are masked before anything is stored."""

from collections.abc import Callable, Iterator

from django.conf import settings
from django.urls import reverse

from runs.masking.readers import masked
from runs.models import HitlRequest, Invocation
from runs.protocol import strict_json
from runs.protocol.answers import RequestType
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call

TEST = "test"
DIGEST_LINES = 20

# Chat services read mentions, links and markup out of plain text. These look-alikes have no effect.
_INERT = str.maketrans("<>[]@*`~|&", "‹›［］＠∗ˋ∼∣＆")
_HEADINGS = {
    "request.opened": "Waiting",
    "request.reminded": "Still waiting",
    "request.escalated": "Escalated",
}


@masked()
def about_request(hitl_request: HitlRequest) -> Json:
    arguments = hitl_request.arguments
    assignment = getattr(hitl_request, "assignment", None)
    return {
        "id": str(hitl_request.id),
        "hitl_id": hitl_request.hitl_id,
        "hitl_type": hitl_request.hitl_type,
        "project": hitl_request.project.slug,
        "invocation_id": str(hitl_request.invocation_id),
        "agent": hitl_request.agent,
        "tool_name": hitl_request.tool_name or None,
        "arguments": arguments,
        "summary": _summary(hitl_request),
        "risk": hitl_request.get_risk_display().lower() if hitl_request.risk else None,
        "group": assignment.group.name if assignment and assignment.group else None,
        "status": hitl_request.status,
        "outcome": hitl_request.outcome,
        "by": hitl_request.resolved_by_name or None,
        "edited_by": hitl_request.earlier_editor or None,
        "reason": hitl_request.reason or None,
        "expires_at": hitl_request.expires_at.isoformat() if hitl_request.expires_at else None,
        "url": settings.SAYSO_URL + hitl_request.get_absolute_url(),
    }


def _summary(hitl_request: HitlRequest) -> str:
    if hitl_request.first_type == RequestType.PERMISSION:
        summary = summarize_call(hitl_request.tool_name, hitl_request.arguments)
    else:
        data = hitl_request.data
        summary = str(data.get("message") or data.get("action") or hitl_request.hitl_type)[:200]
    return f"{summary}, outcome unknown after a restore" if hitl_request.type_as_asked else summary


def about_run(run: Invocation) -> Json:
    return {
        "invocation_id": str(run.id),
        "session_id": str(run.session_id),
        "project": run.project.slug,
        "agent": run.agent,
        "state": run.state,
        "url": settings.SAYSO_URL + run.get_absolute_url(),
    }


def compose(events: list[tuple[str, Json]], fits: Callable[[str, str], bool]) -> tuple[str, str]:
    """A title and the longest plain body that `fits` with it. Several events make one digest."""
    title = _title(events)
    for body in _bodies(events):
        if fits(title, body):
            break
    return title, body


def _bodies(events: list[tuple[str, Json]]) -> Iterator[str]:
    """Yield shorter and shorter bodies, with fewer events or less text. A link is never cut."""
    lines = [(inert(_line(event, data)), data["url"]) for event, data in events[:DIGEST_LINES]]
    entries = [f"{text}\n{url}" for text, url in lines]
    if len(events) == 1:
        text, url = lines[0]
        yield entries[0]
        yield from (f"{text[:length]}…\n{url}" for length in range(len(text) - 10, 0, -10))
        yield url
        return
    inbox = f"{settings.SAYSO_URL}{reverse('inbox')}?project={events[0][1]['project']}"
    for shown in range(len(entries), 0, -1):
        more = [f"And {len(events) - shown} more.\n{inbox}"] if shown < len(events) else []
        yield "\n\n".join([*entries[:shown], *more])
    yield inbox


def _title(events: list[tuple[str, Json]]) -> str:
    if all(event in _HEADINGS for event, _ in events):
        count = len({data["id"] for _, data in events})
        subject = "a request needs an answer" if count == 1 else f"{count} requests need an answer"
    else:
        subject = "an update" if len(events) == 1 else f"{len(events)} updates"
    return f"Sayso ({events[0][1]['project']}): {subject}"


def inert(text: str) -> str:
    """One line that no service will format, link or ping from."""
    printable = "".join(each if each.isprintable() else " " for each in strict_json.storable(text))
    return printable.translate(_INERT).replace("://", "∶//").replace("www.", "www․")


def _line(event: str, data: Json) -> str:
    if event == TEST:
        return "This is a test. Notifications reach you."
    if "state" in data:
        return f"A run of {data['agent']} has ended: {data['state']}."
    notes = [data["agent"], data["risk"] and f"{data['risk']} risk", data["group"] and f"for {data['group']}"]
    heading = _HEADINGS.get(event) or data["outcome"].capitalize()
    by = f" by {data['by']}" if data["status"] == "answered" else ""
    if editor := data.get("edited_by"):
        by = f" by {editor}, last approved{by}"
    return f"{heading}{by}: {data['summary']} ({', '.join(filter(None, notes))})"
