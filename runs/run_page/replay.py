"""A run's page as it was at an earlier event."""

from collections.abc import Iterable
from copy import copy
from uuid import UUID

from django.db.models import Max

from runs.models import Block, Driver, Event, HitlRequest, Invocation, State, Status
from runs.models.blocks import with_data
from runs.run_page.window import Window, last_window


def rewind(blocks: Iterable[Block], seqs: dict[UUID, int]) -> list[Block]:
    """The blocks that existed at each run's `seq`, with the data that they had then."""
    existing = [block for block in blocks if block.first_seq <= seqs.get(block.invocation_id, 0)]
    for block in existing:
        block.last_seq = min(block.last_seq, seqs[block.invocation_id])
        if block.snapshot_seq > block.last_seq:
            block.snapshot, block.snapshot_seq = {}, block.first_seq - 1
    return with_data(existing)


class Replay(Window):
    """`at` counts the events of the run and its descendants together. For a lone run it is `seq`."""

    is_replay = True

    def __init__(self, run: Invocation, at: int, start: int | None = None) -> None:
        super().__init__(run)
        self.read_runs()
        self.events = sum(each.seq for each in self.runs.values())
        if run.driver == Driver.TRACED:  # Late spans replace events, which leaves gaps in `seq`.
            self.events = Event.objects.filter(invocation_id__in=self.runs).count()
        self.at = min(at, self.events)
        self.event, self.seqs = self._find_event()
        self.moment = self.event.at if self.event else run.created_at
        order = self.read_order()
        self.read_blocks(order, last_window(len(order)) if start is None else start)
        if self.at < self.events:
            self._undo_later_changes()

    def _find_event(self) -> tuple[Event | None, dict[UUID, int]]:
        events = Event.objects.filter(invocation_id__in=self.runs).defer("data")
        if len(self.runs) == 1 and self.run.driver != Driver.TRACED:
            return events.filter(seq=self.at).first(), {self.run.id: self.at}
        if not self.at:
            return None, {}
        pk = sorted(events.values_list("pk", flat=True))[self.at - 1]
        so_far = events.filter(pk__lte=pk).values_list("invocation_id").annotate(Max("seq"))
        return events.get(pk=pk), dict(so_far)

    def read_order(self) -> list[int]:
        if self.at == self.events:
            return super().read_order()
        blocks = Block.objects.filter(invocation_id__in=self.runs)
        rows = blocks.values_list("pk", "invocation_id", "first_seq")
        return sorted(pk for pk, run_id, first_seq in rows if first_seq <= self.seqs.get(run_id, 0))

    def load(self, blocks: Iterable[Block]) -> list[Block]:
        return rewind(blocks, self.seqs)

    def _undo_later_changes(self) -> None:
        self.requests = [
            self._rewind_request(hitl_request)
            for hitl_request in self.requests
            if hitl_request.after_seq <= self.seqs.get(hitl_request.invocation_id, 0)
            and self.runs[hitl_request.invocation_id].created_at <= self.moment
        ]
        waiting = {hitl_request.invocation_id for hitl_request in self.requests if hitl_request.is_pending}
        self.steps = {
            key: call for key, call in self.steps.items() if call.ended_at and call.ended_at <= self.moment
        }
        for run in list(self.runs.values()):
            if run is not self.run and run.id not in self.seqs and run.created_at > self.moment:
                del self.runs[run.id]
            elif run is self.run or not run.ended_at or run.ended_at > self.moment:
                run.state = State.SUSPENDED if run.id in waiting else State.RUNNING
                run.output = run.error = None

    def _rewind_request(self, hitl_request: HitlRequest) -> HitlRequest:
        past = copy(hitl_request)
        for name in ("resolved_at", "delivered_at", "started_at", "finished_at"):
            if (moment := getattr(past, name)) and moment > self.moment:
                setattr(past, name, None)
        if past.resolved_at is None:
            past.status, past.edited, past.arguments = Status.PENDING, False, past.original_arguments
        return past
