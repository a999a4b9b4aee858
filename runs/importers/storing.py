"""Stores an imported trajectory as a finished run."""

import hashlib
import json
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from runs.actions.locks import announce
from runs.actions.messages import store_transcript
from runs.actions.runs import title_of
from runs.models import Block, Caller, Driver, Invocation, Message, Session, State
from runs.models.access import PEOPLE
from runs.protocol import limits
from runs.protocol.chat import arguments_of, content_text
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage, Trajectory
from runs.protocol.transcript import delegation_block_id
from runs.protocol.values import others
from runs.search.index import index_new_run

TICK = timedelta(microseconds=1)


def import_run(trajectory: Trajectory, origin: Json, *, by: Caller) -> Invocation | None:
    """Returns None if the project has it already. `origin` has the `format`, `file` and `line`."""
    by.require(PEOPLE, "import runs")
    digest = hashlib.sha256(json.dumps(_identity(trajectory), sort_keys=True).encode()).hexdigest()
    # The second condition lets the database use its partial index.
    same = Invocation.objects.filter(project=by.project, source_digest=digest).exclude(source_digest="")
    if same.exists():
        return None
    try:
        with transaction.atomic():
            announce(by.project.pk, "runs")
            session = session_of(trajectory, by)
            tree = list(_store(trajectory, origin, by, session=session, source_digest=digest))
            for run, messages, blocks in tree:  # Only now are all of the session's secrets known.
                index_new_run(run, messages, blocks, is_alone=len(tree) == 1 and not session.key)
            return tree[0][0]
    except IntegrityError:
        if same.exists():  # Another import of the same record came first.
            return None
        raise


def _identity(trajectory: Trajectory) -> list[Any]:
    """The values that identify a run for deduplication, however its file was saved or named."""
    turns = [[_normalized(turn.body), list(map(_identity, turn.delegated))] for turn in trajectory.turns]
    named = [trajectory.agent, trajectory.model, trajectory.task_key, trajectory.session_key]
    return [turns, named, trajectory.tools, trajectory.reward, trajectory.metadata]


def _normalized(body: Json) -> Json:
    calls = [
        [call["id"], call["function"]["name"], arguments_of(call)] for call in body.get("tool_calls") or []
    ]
    return body | {"tool_calls": calls}


def session_of(trajectory: Trajectory, by: Caller) -> Session:
    if not trajectory.session_key:
        return Session.objects.create(project=by.project)
    key = f"import:{trajectory.session_key}"
    if len(key) > limits.NAME_LENGTH:
        key = f"import:{uuid.uuid5(uuid.NAMESPACE_OID, ascii(key))}"
    return Session.objects.exclude(key="").get_or_create(project=by.project, key=key, token_name="")[0]


def _store(
    trajectory: Trajectory, origin: Json, by: Caller, **place: Any
) -> Iterator[tuple[Invocation, list[Message], list[Block]]]:
    """Store the run and then its descendants, and yield each with its rows."""
    run = create_run(trajectory, origin, by, **place)
    yield run, *store_transcript(run, trajectory.turns)
    for index, turn in enumerate(trajectory.turns):
        for number, child in enumerate(turn.delegated):
            nested = place_under(run, delegation_block_id(index, number))
            yield from _store(child, others(origin, "warnings"), by, **nested)


def place_under(parent: Invocation, block_id: str) -> Json:
    """The columns that make a run a sub-agent's."""
    return {
        "session": parent.session,
        "parent": parent,
        "root_id": parent.tree_id,
        "parent_block_id": block_id,
    }


def create_run(trajectory: Trajectory, origin: Json, by: Caller, **place: Any) -> Invocation:
    """The run's row, with no messages yet. `place` has its `session` and any other columns."""
    columns = columns_of(trajectory, origin, place.get("parent"))
    columns |= {"started_by": by.user, "started_by_name": by.name}
    return Invocation.objects.create(project=by.project, driver=Driver.IMPORTED, **columns | place)


def columns_of(trajectory: Trajectory, origin: Json, parent: Invocation | None) -> Json:
    own = [turn for turn in trajectory.turns if not turn.is_context]
    input_text = _first_text(own, "user")
    if trajectory.warnings:
        origin = origin | {"warnings": [*origin.get("warnings", []), *trajectory.warnings]}
    # These come first, where a page shows them, and win over the file's fields of the same names.
    ours = ({} if trajectory.reward is None else {"reward": trajectory.reward}) | {"import": origin}
    undated = parent.ended_at if parent and parent.ended_at else timezone.now()
    started_at, ended_at = trajectory.period or (undated, undated)
    if parent:  # Pages rely on a child being younger than its parent.
        started_at = max(started_at, parent.created_at + TICK)
    return {
        "agent": trajectory.agent or origin["format"],
        "state": State.FAILED if trajectory.error else State.COMPLETED,
        "error": trajectory.error,
        "model": trajectory.model,
        "input": input_text,
        "output": _first_text(own[-1:], "assistant"),
        "title": title_of(trajectory.title or input_text),
        "tools": trajectory.tools,
        "usage": trajectory.usage,
        "metadata": ours | trajectory.metadata | ours,
        "task_key": trajectory.task_key,
        "created_at": started_at,
        "ended_at": max(started_at, ended_at),
    }


def _first_text(turns: list[ImportedMessage], role: str) -> str | None:
    bodies = (turn.body for turn in turns if turn.body["role"] == role and not turn.is_observation)
    return content_text(next(bodies, {}).get("content")) or None
