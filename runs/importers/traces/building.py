"""Brings a trace's runs up to date with its spans.

A run is worked out from all the spans, so the order in which they came does not matter. Only what differs
from the stored run is written. Once anyone has labelled part of it, stored turns stay where they are.
"""

import logging
import time
import uuid
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from runs.actions.due_rows import for_each_due
from runs.actions.locks import announce, announce_run
from runs.actions.retention import is_annotated
from runs.actions.runs import title_of
from runs.hosted import registry
from runs.importers.traces.blocks import TimedBlock
from runs.importers.traces.dialogue import Dialogue, read_dialogue
from runs.importers.traces.grouping import TOP, Group, group_spans, in_order
from runs.importers.traces.otlp import Batch
from runs.importers.traces.receiving import store_batch
from runs.importers.traces.spans import Kind, Span
from runs.importers.traces.writing import RunUpdate, as_datetime
from runs.models import Caller, Driver, Invocation, Session, State, Trace, fast_sql
from runs.models.access import REPORTERS
from runs.models.masking import unmasked
from runs.protocol import limits
from runs.protocol.chat import content_text
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json, storable

logger = logging.getLogger(__name__)

QUIET_FOR = timedelta(minutes=5)  # After this long without a new span, a trace ends without its root.
BUILD_SECONDS = 0.5  # For one request or one sweep. The next sweep builds the rest.
# A build reads the whole trace. Longer traces are left to the sweep, which builds once for many batches.
STEPS_BUILT_AT_ONCE = 100
NO_ROOT = "The trace stopped before its root span came. The agent's process may have died."


def receive(batch: Batch, *, by: Caller) -> list[str]:
    """Store an exporter's batch, and return a cause for each span that was rejected."""
    by.require(REPORTERS, "send traces")
    receipt = store_batch(batch, by=by, build_at=timezone.now() + timedelta(seconds=1))
    deadline = time.monotonic() + BUILD_SECONDS
    for trace in receipt.changed:
        if trace.steps <= STEPS_BUILT_AT_ONCE and time.monotonic() < deadline:
            try:
                build(trace.pk)
            except Exception:  # The spans are safe, so the exporter must not be told otherwise.
                logger.exception("Could not build trace %s. The sweep will try again.", trace.trace_id)
    return receipt.rejections


def build_due_traces() -> None:
    """Build what a request left, end the traces that went quiet, and discard those that are no agent's."""
    due = Trace.objects.filter(due_at__lte=timezone.now())
    if not due.exists():
        return
    deadline = time.monotonic() + BUILD_SECONDS

    def build_in_time(trace: Trace) -> None:
        if time.monotonic() < deadline:
            build(trace.pk)

    for_each_due("build trace", due.exclude(steps=0).only("pk").order_by("due_at"), build_in_time, limit=100)
    if unused := list(due.filter(steps=0).values_list("pk", flat=True)[:2_000]):
        with transaction.atomic():
            still = due.filter(pk__in=unused, steps=0).select_for_update(skip_locked=True)
            Trace.objects.filter(pk__in=list(still.values_list("pk", flat=True))).delete()


@unmasked()
def build(trace_pk: int, *, is_final: bool = False) -> Invocation | None:
    """Returns the trace's run, unless that was deleted. With `is_final`, no more spans are expected."""
    while trace := Trace.objects.filter(pk=trace_pk).first():
        plan = _Plan(trace, is_final)  # The slow part, so no lock is held.
        with transaction.atomic():
            # The run first, as deleting and labelling lock it.
            if trace.invocation_id:
                fast_sql.row(Invocation, id=trace.invocation_id, lock=True)
            locked = Trace.objects.select_for_update(no_key=True).filter(pk=trace_pk).first()
            if locked and locked.builds == trace.builds and _is_labelled(locked) == plan.is_labelled:
                run = plan.write()
                if locked.received_at == trace.received_at:  # Otherwise more spans came, and it is due again.
                    locked.due_at = None if run.has_ended else trace.received_at + QUIET_FOR
                locked.invocation, locked.layout, locked.builds = run, plan.layout, trace.builds + 1
                fast_sql.save(locked, "invocation", "layout", "builds", "due_at")
                return run
    return None


def _is_labelled(trace: Trace) -> bool:
    run_id = trace.invocation_id
    return run_id is not None and Invocation.objects.filter(is_annotated(), pk=run_id).exists()


class _Plan:
    def __init__(self, trace: Trace, is_final: bool) -> None:
        self.trace, self.is_labelled = trace, _is_labelled(trace)
        self.spans = in_order(Span(**data) for data in trace.spans.values_list("data", flat=True))
        self.parts: dict[int, Any] = dict(trace.parts.values_list("number", "value"))  # After their spans.
        self.layout: Json = trace.layout if self.is_labelled else {}
        placed = {span_id: key for key, own in self.layout.items() for span_id in own}
        self.top = group_spans(self.spans, placed)
        self.dialogues = {group.key: read_dialogue(group.spans, self.parts) for group in self.top.all()}
        known = {span.id for span in self.spans}
        # In a trace that crosses services, each service's first span has a remote parent, known or not.
        self.root = next((span for span in self.spans if span.is_root and span.parent not in known), None)
        self.is_over = bool(self.root) or is_final or timezone.now() >= trace.received_at + QUIET_FOR
        self.run_id = trace.invocation_id or uuid.uuid4()
        self.stored: dict[uuid.UUID, Invocation] = {}
        self.parent_ids: set[uuid.UUID | None] = set()
        self.names = {group.key: self._agent_name(group) for group in self.top.all()}
        self.updates = {
            group.key: self._find_update(group)
            for group in self.top.all()
            if group.children or group.key == TOP or not self._has_same_spans(group)
        }

    def _has_same_spans(self, group: Group) -> bool:
        return self.trace.layout.get(group.key, {}).keys() == {span.id for span in group.spans}

    def _find_update(self, group: Group) -> RunUpdate:
        nested = [self._nested_block(child) for child in group.children]
        frozen = self.layout.get(group.key, {}) if self.is_labelled else None
        return RunUpdate(self._id_of(group), self.dialogues[group.key], nested, frozen)

    def write(self) -> Invocation:
        """Hold the locks of the trace and its run."""
        tree = Invocation.objects.filter(Q(pk=self.run_id) | Q(root=self.run_id))
        self.stored = tree.in_bulk()
        self.parent_ids = {run.parent_id for run in self.stored.values()}
        earlier = self.stored.get(self.run_id)
        earlier_session = earlier and earlier.session_id
        run = self._write(self.top, self._session(earlier), None)
        if not self.is_labelled:
            gone = self.stored.keys() - {self._id_of(group) for group in self.top.all()}
            for each in gone:
                announce_run(self.stored[each])
            if gone:
                Invocation.objects.filter(pk__in=gone).delete()
        if earlier_session and earlier_session != run.session_id:
            tree.update(session=run.session_id)
            Session.objects.filter(pk=earlier_session, invocations=None).delete()
        announce(run.project_id, "runs")
        return run

    def _id_of(self, group: Group) -> uuid.UUID:
        return self.run_id if group.key == TOP else uuid.uuid5(self.run_id, group.key)

    def _session(self, run: Invocation | None) -> Session:
        owner: Json = {"project_id": self.trace.project_id, "token_name": self.trace.token_name}
        # A nested agent may have a conversation of its own, so the outermost span's counts.
        nested = {span.id for child in self.top.children for span in child.all_spans()}
        named = sorted((span for span in self.spans if span.session), key=lambda span: span.id in nested)
        if not named:
            return run.session if run else Session.objects.create(**owner)
        # Apart from the sessions that the token opens through the API, which hold one unfinished run at most.
        key = f"trace:{named[0].session}"
        if len(key) > limits.NAME_LENGTH or storable(key) != key:
            key = f"trace:{uuid.uuid5(uuid.NAMESPACE_OID, ascii(key))}"
        return Session.objects.exclude(key="").get_or_create(**owner, key=key)[0]

    def _write(self, group: Group, session: Session, parent: Invocation | None) -> Invocation:
        trace, dialogue, run_id = self.trace, self.dialogues[group.key], self._id_of(group)
        run = self.stored.get(run_id) or Invocation(
            id=run_id,
            project_id=trace.project_id,
            driver=Driver.TRACED,
            root_id=self.run_id if parent else None,
            parent_block_id=_block_id(group) if parent else "",
            metadata={"trace_id": trace.trace_id} | ({"import": trace.origin} if trace.origin else {}),
            is_sample=settings.SAYSO_DEMO and not trace.origin,
            started_by_id=trace.started_by_id,
            started_by_name=trace.started_by_name,
            token_name=trace.token_name,
        )
        columns: Json = self._columns(group, dialogue) | {
            "session_id": session.pk,
            "parent_id": parent and parent.pk,
        }
        if parent:  # Pages rely on a child being younger than its parent.
            columns["created_at"] = max(columns["created_at"], parent.created_at + timedelta(microseconds=1))
            if columns["ended_at"]:
                columns["ended_at"] = max(columns["ended_at"], columns["created_at"])
        # A span never changes, so a trace with many agents writes only those that have new ones.
        has_same_spans = self._has_same_spans(group) and run_id in self.stored
        is_leaf = not group.children and run_id not in self.parent_ids
        if has_same_spans and is_leaf and all(getattr(run, name) == value for name, value in columns.items()):
            self.layout[group.key] = trace.layout.get(group.key, {})
            return run
        update = self.updates.get(group.key)
        if update is None or update.seq != run.seq:
            update = self._find_update(group)
        update.write(run, columns, self.parts)
        self.layout[group.key] = {span.id: update.dialogue.written.get(span.id) for span in group.spans}
        for child in group.children:
            self._write(child, session, run)
        return run

    def _nested_block(self, child: Group) -> TimedBlock:
        spans = child.all_spans()
        event = BlockEvent(_block_id(child), data={"agent": self.names[child.key]}, kind="sub_agent")
        return TimedBlock(event, min(span.start for span in spans), max(span.end for span in spans))

    def _columns(self, group: Group, dialogue: Dialogue) -> Json:
        spans = self.spans if group.key == TOP else group.all_spans()
        calls = [step.span for step in dialogue.steps]
        state, error = self._ending(group, dialogue)
        asked = _request_in(dialogue)
        if asked is None and group.children:
            asked = _request_in(self.dialogues[group.children[0].key])
        tools = next((span.tools for span in reversed(calls) if span.tools is not None), None)
        return {
            "agent": self.names[group.key],
            "state": state,
            "error": error,
            "model": next((span.name for span in reversed(calls) if span.name), ""),
            "input": asked,
            "title": storable(title_of(asked)),
            "output": _answer_in(dialogue) if state == State.COMPLETED else None,
            "tools": None if tools is None else self.parts[tools],
            "usage": _usage_of(group),
            "created_at": as_datetime(min(span.start for span in spans)),
            "ended_at": None if state == State.RUNNING else as_datetime(max(span.end for span in spans)),
        }

    def _ending(self, group: Group, dialogue: Dialogue) -> tuple[State, str | None]:
        is_top = group.key == TOP
        if not self.is_over and (is_top or not group.holder):
            return State.RUNNING, None
        enclosing = [span for span in (group.holder, self.root if is_top else None) if span]
        last_call = [step.span for step in dialogue.steps[-1:]]
        if error := next((span.error for span in enclosing + last_call if span.error), None):
            return State.FAILED, error
        if enclosing or self.root or _has_answered(dialogue):
            return State.COMPLETED, None
        return State.ABORTED, NO_ROOT

    def _agent_name(self, group: Group) -> str:
        holder, root = group.holder, self.root if group.key == TOP else None
        names = [holder.agent if holder and holder.kind == Kind.AGENT else ""]
        # A tool's span names the agent that called the tool.
        names += [span.agent for span in group.spans if not holder or span.agent != holder.agent]
        names += [holder.name if holder else "", root.agent if root else ""]
        names += [span.service for span in group.all_spans()]
        name = next(filter(None, names), self.trace.token_name or "agent")
        if self.trace.token_name and (
            registry.find(name) or self.trace.project.remote_agents.filter(name=name).exists()
        ):
            return f"{name[: limits.NAME_LENGTH - 9]} (traced)"  # A token may not pose as Sayso's own agent.
        return name


def _block_id(group: Group) -> str:
    return f"agent-{uuid.uuid5(uuid.NAMESPACE_OID, group.key).hex[:16]}"


def _request_in(dialogue: Dialogue) -> str | None:
    """The user's last message before the run's first turn. Earlier ones are the session's history."""
    first = min(dialogue.written.values(), default=len(dialogue.turns))
    said = [turn for turn in dialogue.turns[:first] if turn.body["role"] == "user"]
    return content_text(said[-1].body.get("content")) or None if said else None


def _has_answered(dialogue: Dialogue) -> bool:
    if not dialogue.turns:
        return False
    last = dialogue.turns[-1]
    asked_for_tools = last.body.get("tool_calls") or (
        last.span and last.span.finish_reason.startswith("tool")
    )
    return last.body["role"] == "assistant" and not asked_for_tools


def _answer_in(dialogue: Dialogue) -> str | None:
    return content_text(dialogue.turns[-1].body.get("content")) or None if _has_answered(dialogue) else None


def _usage_of(group: Group) -> Json:
    """The sum of the run's own model calls. An agent's span repeats it, so counts only if they give none."""
    totals: Json = {}
    for span in group.spans:
        for name, amount in span.usage.items():
            totals[name] = totals.get(name, 0) + amount
    return group.holder.usage if group.holder and not (totals or group.children) else totals
