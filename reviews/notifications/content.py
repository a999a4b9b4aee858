"""What a notification says. Secrets are masked before anything is stored."""

from collections.abc import Callable, Iterator

from django.conf import settings

from runs.masking.readers import masked
from runs.models import HitlRequest, Invocation
from runs.protocol import strict_json
from runs.protocol.strict_json import Json
from runs.schema_forms import summarize_call

TEST = "test"
DIGEST_LINES = 20

# Chat services read mentions, links and markup out of plain text. These stand-ins look alike and do nothing.
_INERT = str.maketrans("<>[]@*`~|&", "‹›［］＠∗ˋ∼∣＆")
_HEADINGS = {
    "request.opened": "Waiting",
    "request.reminded": "Still waiting",
    "request.escalated": "Escalated",
}


@masked()
def about_request(hitl_request: HitlRequest) -> Json:
    arguments = hitl_request.arguments
    words = hitl_request.data.get("message") or hitl_request.data.get("action") or hitl_request.hitl_type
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
        "summary": summarize_call(hitl_request.tool_name, arguments)
        if hitl_request.hitl_type == "permission"
        else str(words)[:200],
        "risk": hitl_request.get_risk_display().lower() if hitl_request.risk else None,
        "group": assignment.group.name if assignment and assignment.group else None,
        "status": hitl_request.status,
        "outcome": hitl_request.outcome,
        "by": hitl_request.resolved_by_name or None,
        "reason": hitl_request.reason or None,
        "expires_at": hitl_request.expires_at.isoformat() if hitl_request.expires_at else None,
        "url": settings.SAYSO_URL + hitl_request.get_absolute_url(),
    }


def about_run(run: Invocation) -> Json:
    return {
        "invocation_id": str(run.id),
        "session_id": str(run.session_id),
        "project": run.project.slug,
        "agent": run.agent,
        "state": run.state,
        "url": settings.SAYSO_URL + run.get_absolute_url(),
    }


def compose(news: list[tuple[str, Json]], fits: Callable[[str, str], bool]) -> tuple[str, str]:
    """A title and the longest plain body that `fits` with it. Several events make one digest."""
    title = _title(news)
    for body in _bodies(news):
        if fits(title, body):
            break
    return title, body


def _bodies(news: list[tuple[str, Json]]) -> Iterator[str]:
    """Ever shorter: fewer events, or for one event less text. A link is never cut."""
    lines = [(inert(_line(event, data)), data["url"]) for event, data in news[:DIGEST_LINES]]
    entries = [f"{text}\n{url}" for text, url in lines]
    if len(news) == 1:
        text, url = lines[0]
        yield entries[0]
        yield from (f"{text[:length]}…\n{url}" for length in range(len(text) - 10, 0, -10))
        yield url
        return
    inbox = f"{settings.SAYSO_URL}/inbox/?project={news[0][1]['project']}"
    for shown in range(len(entries), 0, -1):
        rest = [f"And {len(news) - shown} more.\n{inbox}"] if shown < len(news) else []
        yield "\n\n".join([*entries[:shown], *rest])
    yield inbox


def _title(news: list[tuple[str, Json]]) -> str:
    if all(event in _HEADINGS for event, _ in news):
        count = len({data["id"] for _, data in news})
        subject = "a request needs an answer" if count == 1 else f"{count} requests need an answer"
    else:
        subject = "an update" if len(news) == 1 else f"{len(news)} updates"
    return f"Sayso ({news[0][1]['project']}): {subject}"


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
    return f"{heading}{by}: {data['summary']} ({', '.join(filter(None, notes))})"
