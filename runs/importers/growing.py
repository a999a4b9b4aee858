"""Stores a run that its log names, so that a longer copy of the log adds only its new messages.

Stored messages never change or move, since labels refer to them by position. A copy that differs from what
is stored becomes a run of its own, in which the messages that both share are context.
"""

import hashlib
import json
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, replace

from django.db import IntegrityError, transaction
from django.db.models import F, Value
from django.db.models.functions import Greatest

from runs.actions.locks import announce, lock, save_run
from runs.actions.messages import add_transcript
from runs.importers.chat import group_replies, join_replies
from runs.importers.storing import TICK, columns_of, create_run, place_under, session_of
from runs.models import Caller, Invocation, Session
from runs.models.access import PEOPLE
from runs.models.search import Facet
from runs.protocol import state_keys, strict_json
from runs.protocol.chat import arguments_of
from runs.protocol.gaps import REST_KEY
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage, Trajectory
from runs.protocol.transcript import delegation_block_id
from runs.protocol.values import decoded, others
from runs.search.index import index_later


@dataclass(frozen=True)
class Change:
    run: Invocation
    note: str = ""


def import_growing(trajectory: Trajectory, origin: Json, *, by: Caller) -> Change | None:
    """Returns None if the project has all of it already."""
    by.require(PEOPLE, "import runs")
    strict_json.check_json([trajectory.metadata, trajectory.tools], "metadata")
    pieces = [_piece_digest(turn.body) for turn in trajectory.turns]
    try:
        return _import(trajectory, pieces, origin, by)
    except IntegrityError:  # Another import created the run first, so now it is found.
        return _import(trajectory, pieces, origin, by)


@transaction.atomic
def _import(trajectory: Trajectory, pieces: list[str], origin: Json, by: Caller) -> Change | None:
    key, shared, differs_from = trajectory.source_key, 0, None
    while run := _find(key, origin, by):
        stored = _stored_pieces(run, trajectory, pieces)
        pairs = enumerate(zip(stored, pieces, strict=False))
        differs_at = next((at for at, (old, new) in pairs if old != new), None)
        if differs_at is None:
            if len(pieces) < len(stored):
                return None
            return _extend(run, _after(trajectory, shared), pieces, len(stored), origin, by)
        key, shared, differs_from = f"{key}/{differs_at}:{pieces[differs_at]}", differs_at, run
    trajectory = _after(trajectory, shared)
    place = {"session": session_of(trajectory, by), "source_digest": _source_digest(key, origin)}
    run = create_run(trajectory, origin, by, driver_state={state_keys.LOG_PIECES: pieces}, **place)
    _append(run, trajectory.turns, origin, by)
    return Change(run, f"differs from {differs_from}, so it is a new run" if differs_from else "")


def _extend(
    run: Invocation, trajectory: Trajectory, pieces: list[str], known: int, origin: Json, by: Caller
) -> Change | None:
    earlier = {child.source_key: child for turn in trajectory.turns[:known] for child in turn.delegated}
    if len(earlier) > run.children.count():  # A trace's late conversation began during a stored step.
        for child in earlier.values():
            _nest(child, place_under(run, ""), origin, by)
    columns = columns_of(trajectory, origin, run.parent)
    if known or run.parent_id:  # A sub-agent's name comes from the call that started it.
        del columns["agent"]
    if known:
        del columns["created_at"]
        columns["ended_at"] = max(columns["ended_at"], run.created_at) if trajectory.period else run.ended_at
    if known == len(pieces):
        # A score or the last count of tokens may come later.
        details = others(columns["metadata"], "import")
        has_new_details = details.get("scores") and details != others(run.metadata, "import")
        if not (has_new_details or sum(columns["usage"].values()) > sum(run.usage.values())):
            return None
    columns["driver_state"] = run.driver_state | {state_keys.LOG_PIECES: pieces}
    for name, value in columns.items():
        setattr(run, name, value)
    save_run(run, *columns)
    # Indexing only adds values, so filters would still find the run by its old score.
    Facet.objects.filter(invocation=run).exclude(name=Facet.TOOL).delete()
    if run.root_id:  # Pruning judges a tree by its root.
        save_run(lock(Invocation(id=run.root_id)))
    rest = {at for at in _reply_across(trajectory.turns, known) if at >= known}
    new = [
        replace(turn, body=turn.body | {REST_KEY: True}) if at in rest else turn
        for at, turn in enumerate(trajectory.turns[known:], known)
    ]
    added = _append(run, new, origin, by)
    if not known:
        return Change(run)
    return Change(run, f"added {added:,} message{'s' * (added != 1)} to {run}" if added else f"updated {run}")


def _append(run: Invocation, pieces: list[ImportedMessage], origin: Json, by: Caller) -> int:
    """Add messages to a locked run, and put their sub-agents' runs under them."""
    turns = join_replies(pieces)
    start, linked = run.messages.count(), []
    for index, turn in enumerate(turns, start):
        shown: list[Trajectory] = []
        for child in turn.delegated:
            place = place_under(run, delegation_block_id(index, len(shown)))
            if child.source_key not in linked and _nest(
                replace(child, started_at=turn.at), place, origin, by
            ):
                linked.append(child.source_key)
                shown.append(child)
        turns[index - start] = replace(turn, delegated=shown)
    add_transcript(run, turns)
    index_later(run)
    announce(by.project.pk, "runs")
    return len(turns)


def _nest(child: Trajectory, place: Json, origin: Json, by: Caller) -> bool:
    """A sub-agent's own file may be imported before its parent's, after it, or never."""
    parent, run = place["parent"], _find(child.source_key, origin, by)
    if run is None:
        origin = {key: origin[key] for key in ("format", "file", "line")}
        digest = _source_digest(child.source_key, origin)
        create_run(child, origin, by, source_digest=digest, driver_state={state_keys.LOG_PIECES: []}, **place)
        return True
    if run.parent_id or run.pk == parent.tree_id:
        return False
    # Pages rely on a child being younger than its parent.
    created_at, old_session = max(run.created_at, parent.created_at + TICK), run.session_id
    younger = Greatest(F("created_at"), Value(created_at + TICK))
    run.descendants.update(root=parent.tree_id, session=parent.session, created_at=younger)
    Invocation.objects.filter(pk=run.pk).update(
        **place, agent=child.agent or run.agent, created_at=created_at
    )
    save_run(run)
    Session.objects.filter(pk=old_session, invocations=None).delete()
    return True


def _find(key: str, origin: Json, by: Caller) -> Invocation | None:
    # The second condition lets the database use its partial index.
    same = Invocation.objects.filter(project=by.project, source_digest=_source_digest(key, origin))
    found = same.exclude(source_digest="").only("id", "root_id").first()
    return lock(found) if found else None


def _stored_pieces(run: Invocation, trajectory: Trajectory, pieces: list[str]) -> list[str]:
    if state_keys.LOG_PIECES in run.driver_state:
        return list(run.driver_state[state_keys.LOG_PIECES])
    # It came in a `trajectories` file, which holds only whole messages.
    whole = [_piece_digest(message.body) for message in run.messages.order_by("index")]
    counts = range(len(pieces) + 1)
    first = bisect_left(counts, len(whole), key=lambda count: len(join_replies(trajectory.turns[:count])))
    for count in counts[first:]:
        joined = [_piece_digest(turn.body) for turn in join_replies(trajectory.turns[:count])]
        if joined == whole:
            return pieces[:count]
        if len(joined) > len(whole):
            break
    return whole


def _after(trajectory: Trajectory, shared: int) -> Trajectory:
    """The trajectory with its first messages as context, since another run has their steps and usage."""
    usage: Counter[str] = Counter(trajectory.usage)
    for turn in trajectory.turns[:shared]:
        usage.subtract(turn.source.get("usage", {}) if turn.reply_id else {})
    start = min(_reply_across(trajectory.turns, shared), default=shared)  # A step is a whole reply.
    context = [replace(turn, is_context=True, delegated=[]) for turn in trajectory.turns[:start]]
    return replace(trajectory, turns=context + trajectory.turns[start:], usage=dict(+usage))


def _reply_across(pieces: list[ImportedMessage], cut: int) -> list[int]:
    """The positions of the reply that has pieces both before `cut` and from it on, if there is one."""
    return next((group for group in group_replies(pieces) if group[0] < cut <= group[-1]), []) if cut else []


def _source_digest(key: str, origin: Json) -> str:
    return hashlib.sha256(json.dumps([origin["format"], key]).encode()).hexdigest()


def _piece_digest(body: Json) -> str:
    """The same however the file ordered the keys of a call's arguments or of a tool's output."""
    calls = [
        [each["id"], each["function"]["name"], arguments_of(each)] for each in body.get("tool_calls") or ()
    ]
    plain = body | {"tool_calls": calls, "content": decoded(body.get("content"))}
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:12]
