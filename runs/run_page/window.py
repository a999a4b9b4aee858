"""The rows behind one window of a run's page, kept up to date by reading only what changed."""

from collections import defaultdict
from collections.abc import Iterable
from uuid import UUID

from django.db.models import Q

from runs.models import Block, Event, HitlRequest, Invocation, ModelCall, Status
from runs.models.blocks import with_data
from runs.models.invocations import WORKING
from runs.protocol.errors import NotFound
from runs.protocol.merge import fold
from runs.run_page.spoken import blocks_of_messages

WINDOW = 100  # Each block adds about a millisecond to opening the page.
MAX_REQUESTS = 400
MAX_DEPTH = 8
_QUICK_EVENTS = 500

# Each run's `seq` and `version`.
Cursor = dict[UUID, tuple[int, int]]
Key = tuple[UUID, str]


def key_of(block: Block) -> Key:
    return block.invocation_id, block.block_id


def last_window(total: int) -> int:
    """Where the newest window starts. It leaves room to grow, and is the same for viewers who come later."""
    half = WINDOW // 2
    return 0 if total < WINDOW else (total // half - 1) * half


class Window:
    """Up to `WINDOW` blocks of a run and its descendants from position `start`, with their ancestors."""

    is_replay = False

    def __init__(self, run: Invocation, start: int = 0) -> None:
        self.run, self.start, self.total = run, start, 0
        self.cursor: Cursor = {}
        self.runs: dict[UUID, Invocation] = {}
        self.blocks: dict[Key, Block] = {}
        self.requests: list[HitlRequest] = []
        self.steps: dict[Key, ModelCall] = {}
        self.waiting: list[HitlRequest] = []
        self.next_run_id: UUID | None = None
        self._spoken: tuple[int, list[Block]] = (0, [])

    @property
    def stop(self) -> int:
        return min(self.total, self.start + WINDOW)

    def refresh(self) -> bool:
        """Returns whether all that happened is that blocks on screen gained text."""
        before = self.cursor
        self.read_runs()
        if self._spoken[1] or not self.total or not self._fold_deltas(before):
            self.read_window(self.read_order())
            return False
        return True

    def read_runs(self) -> None:
        tree = Invocation.objects.filter(Q(id=self.run.tree_id) | Q(root_id=self.run.tree_id))
        marks = tree.order_by("created_at").values_list("id", "parent_id", "seq", "version", "active_at")
        mine = {}
        for run_id, parent_id, seq, version, active_at in marks:
            if run_id == self.run.id or parent_id in mine:
                mine[run_id] = (seq, version, active_at)
        stale = [each for each in mine if each not in self.runs or self.runs[each].version != mine[each][1]]
        known = self.runs | tree.defer("tools", "driver_state", "vars", "metadata").in_bulk(stale)
        self.runs = {run_id: known[run_id] for run_id in mine if run_id in known}
        if self.run.id not in self.runs:
            raise NotFound("The run has been deleted.")
        for run in self.runs.values():
            run.seq, _, run.active_at = mine[run.id]
        self._note_working_members()
        self.run = self.runs[self.run.id]
        self.cursor = {run.id: (run.seq, run.version) for run in self.runs.values()}

    def _note_working_members(self) -> None:
        working = set()
        for run in reversed(self.runs.values()):  # A child is younger than its parent.
            run.has_working_members = run.id in working
            if run.has_working_members or run.state in WORKING:
                working.add(run.parent_id)

    def read_order(self) -> list[int]:
        """Every block's `pk`. A tree is written under its root's lock, so that is their order in time."""
        stored = Block.objects.filter(invocation_id__in=self.runs)
        order = sorted(stored.values_list("pk", flat=True))
        if self.run.runs_in_worker or len(order) > WINDOW or stored.exclude(kind="guidance").exists():
            self._spoken = (0, [])
        elif (count := self.run.messages.count()) != self._spoken[0]:
            self._spoken = (count, blocks_of_messages(self.run))
        return [block.pk for block in self._spoken[1]] + order

    def position_of(self, key: Key, order: list[int]) -> int | None:
        found = [block.pk for block in self._spoken[1] if key_of(block) == key]
        found += Block.objects.filter(invocation_id=key[0], block_id=key[1]).values_list("pk", flat=True)
        return order.index(found[0]) if found and found[0] in order else None

    def read_window(self, order: list[int]) -> None:
        self.total = len(order)
        window = order[self.start : self.stop]
        by_pk = {block.pk: block for block in self._spoken[1]} | self._read_blocks(window)
        inside = [by_pk[pk] for pk in window if pk in by_pk]
        blocks = {key_of(block): block for block in inside}
        self._add_ancestors(blocks, by_pk.values())
        outside = sorted((block for block in blocks.values() if block.pk not in window), key=lambda b: b.pk)
        self.blocks = {key_of(block): block for block in outside + inside}
        self._read_requests(inside, order[self.stop : self.stop + 1])
        if self.run.has_ended and not (self.run.parent_id or self.is_replay):
            later = Invocation.objects.filter(
                session_id=self.run.session_id, parent=None, created_at__gt=self.run.created_at
            )
            self.next_run_id = later.order_by("created_at").values_list("id", flat=True).first()
        calls = ModelCall.objects.filter(
            invocation_id__in=self.runs, reply__block_id__in={block.block_id for block in inside}
        )
        calls = calls.select_related("reply").defer("context", "reply__body")
        self.steps = {(call.invocation_id, call.reply.block_id): call for call in calls if call.reply}

    def parent_of(self, block: Block) -> Key | None:
        """The block that this one names or, at the top of a child run, the one that delegated."""
        if block.parent_id:
            return block.invocation_id, block.parent_id
        run = self.runs[block.invocation_id]
        return (run.parent_id, run.parent_block_id) if run.parent_id and run is not self.run else None

    def load(self, blocks: Iterable[Block]) -> list[Block]:
        return with_data(blocks)

    def _read_blocks(self, window: list[int]) -> dict[int, Block]:
        held = {block.pk: block for block in self.blocks.values()}
        marks = Block.objects.filter(pk__in=held).values_list("pk", "last_seq")
        current = {pk: held[pk] for pk, last_seq in marks if held[pk].last_seq == last_seq}
        wanted = Block.objects.filter(pk__in=[pk for pk in window if pk not in current and pk > 0])
        return current | {block.pk: block for block in self.load(wanted)}

    def _add_ancestors(self, blocks: dict[Key, Block], at_hand: Iterable[Block]) -> None:
        held = {key_of(block): block for block in at_hand}
        level = list(blocks.values())
        for _ in range(MAX_DEPTH):
            wanted = {key for block in level if (key := self.parent_of(block)) and key not in blocks}
            if missing := wanted - held.keys():
                rows = Block.objects.filter(
                    invocation_id__in={key[0] for key in missing}, block_id__in={key[1] for key in missing}
                )
                held |= {key_of(block): block for block in self.load(rows)}
            level = [held[key] for key in wanted if key in held]
            blocks |= {key_of(block): block for block in level}

    def _read_requests(self, inside: list[Block], following: list[int]) -> None:
        """Those asked while the window's blocks appeared, or about one of them."""
        requests = HitlRequest.objects.filter(invocation_id__in=self.runs).order_by("created_at")
        waiting = requests.filter(status=Status.PENDING).only(
            "id", "invocation_id", "agent", "tool_name", "created_at"
        )
        self.waiting = list(waiting[:20])
        meanwhile = Q(created_at__gte=inside[0].created_at) if self.start and inside else Q()
        for created_at in Block.objects.filter(pk__in=following).values_list("created_at", flat=True):
            meanwhile &= Q(created_at__lt=created_at)
        if meanwhile:
            named = {block.block_id for block in inside} | {
                call_id for block in inside if isinstance(call_id := block.data.get("call_id"), str)
            }
            named.discard("")
            requests = requests.filter(meanwhile | Q(block_id__in=named) | Q(tool_call_id__in=named))
        self.requests = list(requests.defer("result", "metadata").reverse()[:MAX_REQUESTS])[::-1]

    def _fold_deltas(self, before: Cursor) -> bool:
        """Most frames only add text to blocks on screen. False means that more than that happened."""
        if before.keys() != self.cursor.keys() or any(before[id][1] != self.cursor[id][1] for id in before):
            return False
        tails = defaultdict(list)
        for run_id, (seq, _) in self.cursor.items():
            if seq - before[run_id][0] > _QUICK_EVENTS:
                return False
            if seq > before[run_id][0]:
                events = Event.objects.filter(invocation_id=run_id, seq__gt=before[run_id][0], seq__lte=seq)
                for number, block_id, op, data in events.order_by("seq").values_list(
                    "seq", "block_id", "op", "data"
                ):
                    block = self.blocks.get((run_id, block_id))
                    if block is None or op != "delta":
                        return False
                    if number > block.last_seq:
                        tails[run_id, block_id].append((number, data))
        for key, tail in tails.items():
            block = self.blocks[key]
            block.data = fold(block.kind, block.data, [("delta", data) for _, data in tail])
            block.last_seq = tail[-1][0]
        # With no events at all, this is a heartbeat: look again for what raises no cursor.
        return bool(tails)
