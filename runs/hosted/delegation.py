"""Delegation to sub-agents. A child is an ordinary hosted run, and requeues its parent when it ends.

Hold the parent's lock for every function here. A parent suspends while it waits, so it occupies no worker.
"""

import uuid
from typing import Any

from runs.actions.control import inherit_guidance
from runs.actions.events import show
from runs.actions.messages import append_messages
from runs.actions.runs import title_of
from runs.actions.scheduling import enqueue
from runs.models import Driver, Invocation, State
from runs.models.invocations import UNFINISHED
from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent

_BLOCK_STATUS: dict[str, str] = {State.COMPLETED: "success"}


def start_child(
    parent: Invocation, agent: str, task: str, *, under: str | None = None, **block: Any
) -> Invocation:
    """Queue a child, shown as a `sub_agent` block below the block `under`. Raises `Invalid` at a limit."""
    if len(parent.chain) > limits.DELEGATION_DEPTH:
        raise Invalid(f"Delegation may go {limits.DELEGATION_DEPTH} levels deep, and no deeper.")
    if Invocation.objects.filter(root_id=parent.tree_id).count() >= limits.DELEGATED_RUNS:
        raise Invalid(f"One run may have {limits.DELEGATED_RUNS} sub-agents in all, and no more.")
    child = Invocation.objects.create(
        project_id=parent.project_id,
        session_id=parent.session_id,
        agent=agent,
        driver=Driver.HOSTED,
        state=State.QUEUED,
        input=task,
        title=title_of(task),
        vars=parent.vars,
        parent=parent,
        root_id=parent.tree_id,
        parent_block_id=f"agent-{uuid.uuid4().hex[:16]}",
        is_sample=parent.is_sample,
        started_by_id=parent.started_by_id,
        started_by_name=parent.started_by_name,
        token_name=parent.token_name,
    )
    append_messages(child, [{"role": "user", "content": task}])
    data = {"agent": agent, "name": agent, "task": task, "invocation_id": str(child.id), "status": "running"}
    show(parent, BlockEvent(child.parent_block_id, data=data | block, kind="sub_agent", parent_id=under))
    inherit_guidance(child)
    enqueue(child)
    return child


def count_unfinished_children(parent: Invocation) -> int:
    return parent.children.filter(state__in=UNFINISHED).count()


def collect_child(parent: Invocation, child_id: uuid.UUID | str) -> Invocation | None:
    """If the child has ended, close its block and return it."""
    child = parent.children.exclude(state__in=UNFINISHED).filter(id=child_id).first()
    if child:
        ending = {"status": _BLOCK_STATUS.get(child.state, child.state), "error": child.error}
        show(parent, BlockEvent(child.parent_block_id, "patch", ending))
    return child
