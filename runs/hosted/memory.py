"""Agents' long-term memory. A person or a rule has approved every entry."""

from typing import Annotated

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from runs.actions.audit import audit
from runs.agent.agents import Context, Step
from runs.agent.context import ToolContext
from runs.agent.tools import tool
from runs.models import Caller, HitlRequest
from runs.models.access import ANSWERERS
from runs.models.calls import ToolCall
from runs.models.memory import Memory, search_memories
from runs.protocol.errors import Invalid

LONGEST_MEMORY = 2000
RECALLED = 8


@transaction.atomic
def save_lesson(hitl_request: HitlRequest, text: str, *, by: Caller) -> Memory:
    by.require(ANSWERERS, "save a lesson")
    return _store(hitl_request, text, by)


@transaction.atomic
def edit_memory(memory: Memory, text: str, *, by: Caller) -> None:
    by.require(ANSWERERS, "edit a memory")
    audit("memory.edited", memory.agent, by=by, memory=memory.pk, before=memory.text, after=_checked(text))
    memory.text, memory.author, memory.updated_at = _checked(text), by.name, timezone.now()
    memory.save()


@transaction.atomic
def forget(memory: Memory, *, by: Caller) -> None:
    by.require(ANSWERERS, "delete a memory")
    audit("memory.deleted", memory.agent, by=by, memory=memory.pk)
    memory.delete()


def _store(hitl_request: HitlRequest, text: str, by: Caller) -> Memory:
    memory = Memory.objects.create(
        project=hitl_request.project,
        agent=hitl_request.agent,
        text=_checked(text),
        invocation=hitl_request.invocation,
        request=hitl_request,
        author=by.name,
    )
    audit("memory.saved", memory.agent, by=by, run=hitl_request.invocation_id, memory=memory.pk)
    return memory


def _checked(text: str) -> str:
    if not 0 < len(text.strip()) <= LONGEST_MEMORY:
        raise Invalid(f"A memory has 1 to {LONGEST_MEMORY:,} characters.")
    return text.strip()


@tool(requires_permission=True, idempotent=True, risk="low", display_name="Remember")
def remember(
    fact: Annotated[str, Field(pattern=r"\S", max_length=LONGEST_MEMORY)], context: ToolContext
) -> str:
    """Propose one lasting fact to recall in later conversations. Make it understandable by itself."""
    # The key is the call's id. Store one entry for each approval, even if a crash repeats the call.
    with transaction.atomic():
        hitl_request = ToolCall.objects.get(id=context.idempotency_key).permission
        assert hitl_request is not None, "`remember` requires permission"
        if not hitl_request.memories.exists():
            _store(hitl_request, fact, Caller.system(hitl_request.project, hitl_request.resolved_by_name))
    return "Remembered."


def recall(step: Step) -> Context:
    """Add to the prompt the entries that match the last three user messages and the latest message."""
    from_user = [message for message in step.messages if message["role"] == "user"]
    recent = [*from_user[:-4:-1], *step.messages[-1:]]
    query = " ".join(str(message.get("content") or "")[:2000] for message in recent)
    entries = Memory.objects.filter(project__slug=step.project, agent=step.agent)
    found = search_memories(entries, query, RECALLED)
    lines = "\n".join(f"- {memory.text}" for memory in found)
    return Context(lines and f"You remember from earlier conversations:\n{lines}", [remember])
