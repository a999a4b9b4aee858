"""A run as Markdown, to paste into a ticket."""

import re
from collections.abc import Iterator

from runs.conversation.messages import conversation
from runs.conversation.values import value_text
from runs.models import Invocation
from runs.protocol import strict_json
from runs.run_page.calls import describe_request


def as_markdown(run: Invocation) -> str:
    return strict_json.storable("\n\n".join(_paragraphs(run))) + "\n"


def _paragraphs(run: Invocation) -> Iterator[str]:
    yield f"# {run.agent} ({run.state})"
    yield f"Run {run.id}, started {run.created_at:%Y-%m-%d %H:%M} UTC"
    said = conversation(run)
    if run.input and not any(each.text == run.input for each in said):
        yield from ("## User", value_text(run.input))
    for each in said:
        yield f"## {each.role.capitalize()}"
        if each.text:
            yield each.text if each.role in ("user", "assistant") else _fenced(each.text)
        yield from (_fenced(f"{name}({arguments})") for name, arguments in each.calls)
    if requests := list(run.requests.order_by("created_at")):
        yield "## Decisions"
    for hitl_request in requests:
        told = describe_request(hitl_request, None)
        by = f" by {hitl_request.resolved_by_name}" if hitl_request.status == "answered" else ""
        if hitl_request.outcome == "edited" and hitl_request.revision:  # An earlier approver made the edit.
            by = f", last{by}"
        words = "".join(f": {text}" for text in (told["reply"], hitl_request.reason) if text)
        subject = hitl_request.tool_name or told["question"] or hitl_request.hitl_type
        yield f"- {subject} — {told['outcome']}{by}{words}"
    if run.error:
        yield from ("## Error", _fenced(value_text(run.error)))


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
