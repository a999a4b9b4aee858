"""The rows behind one window of a run's page, kept up to date by reading only what changed."""

from collections import defaultdict
from collections.abc import Iterable
from uuid import UUID

from django.db.models import Q, QuerySet

from runs.models import Block, Event, HitlRequest, Invocation, ModelCall, Status
from runs.models.blocks import with_data
from runs.models.invocations import WORKING
from runs.models.masking import unmasked
from runs.protocol.errors import NotFound
from runs.protocol.events import BlockEvent
from runs.protocol.merge import fold
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.transcript import blocks_of_turn, input_position

WINDOW = 100  # Each block adds about a millisecond to opening the page.
MAX_REQUESTS = 400
MAX_DEPTH = 8
_MAX_DELTAS = 500

# Each run's `seq` and `version`.
Cursor = dict[UUID, tuple[int, int]]
Key = tuple[UUID, str]


def key_of(block: Block) -> Key:
    return block.invocation_id, block.block_id


def last_window(total: int) -> int:
    """Where the newest window starts. It leaves room to grow, and is the same for viewers who come later."""
    half = WINDOW // 2
    return 0 if total < WINDOW else (total // half - 1) * half


def top_level_runs(run: Invocation) -> QuerySet[Invocation]:
    """The runs of this run's session that have no parent, oldest first."""
    return Invocation.objects.filter(session_id=run.session_id, parent=None).order_by("created_at")


@unmasked()  # The blocks are masked when they are read.
def blocks_of_messages(run: Invocation) -> list[Block]:
    """Blocks for a run that reported only messages. They are never stored, and their `pk` is negative."""
    messages = list(run.messages.order_by("index"))
    turns = [ImportedMessage(message.body) for message in messages]
    shown_as_input = input_position(turns, run.input)
    calls: dict[str, BlockEvent] = {}
    blocks: list[Block] = []
    for position, (message, turn) in enumerate(zip(messages, turns, strict=True)):
        for event in [] if position == shown_as_input else blocks_of_turn(turn, f"m{message.index}", calls):
            block = Block(
                pk=-1 - len(blocks),
                invocation_id=run.id,
                block_id=event.block_id,
                parent_id=event.parent_id or "",
                kind=event.kind,
                actor=event.actor,
                first_seq=0,
                last_seq=0,
                created_at=message.created_at,
                updated_at=message.created_at,
            )
            block.data = event.data
            if message.is_context:
                block.data["is_context"] = True
            if event.kind == "text":
                block.data["status"] = "completed"
            blocks.append(block)
    return blocks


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
        self._from_messages: tuple[int, list[Block]] = (0, [])

    @property
    def stop(self) -> int:
        return min(self.total, self.start + WINDOW)

    def refresh(self) -> bool:
        """Read what changed. Returns True if the only change is more text in the window's blocks."""
        before = self.cursor
        self.read_runs()
        if self._from_messages[1] or not self.total or not self._fold_deltas(before):
            self.read_blocks(self.read_order(), self.start)
            return False
        return True

    def read_runs(self) -> None:
        tree = Invocation.objects.filter(Q(id=self.run.tree_id) | Q(root_id=self.run.tree_id))
        versions = tree.order_by("created_at").values_list("id", "parent_id", "seq", "version", "active_at")
        mine = {}
        for run_id, parent_id, seq, version, active_at in versions:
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
            self._from_messages = (0, [])
        elif (count := self.run.messages.count()) != self._from_messages[0]:
            self._from_messages = (count, blocks_of_messages(self.run))
        return [block.pk for block in self._from_messages[1]] + order

    def position_of(self, key: Key, order: list[int]) -> int | None:
        found = [block.pk for block in self._from_messages[1] if key_of(block) == key]
        found += Block.objects.filter(invocation_id=key[0], block_id=key[1]).values_list("pk", flat=True)
        return order.index(found[0]) if found and found[0] in order else None

    def all_requests(self) -> QuerySet[HitlRequest]:
        return HitlRequest.objects.filter(invocation_id__in=self.runs).order_by("created_at")

    def read_blocks(self, order: list[int], start: int) -> None:
        self.start, self.total = start, len(order)
        pks = order[self.start : self.stop]
        by_pk = {block.pk: block for block in self._from_messages[1]} | self._load_changed(pks)
        inside = [by_pk[pk] for pk in pks if pk in by_pk]
        blocks = {key_of(block): block for block in inside}
        self._add_ancestors(blocks, by_pk.values())
        outside = sorted((block for block in blocks.values() if block.pk not in pks), key=lambda b: b.pk)
        self.blocks = {key_of(block): block for block in outside + inside}
        self._read_requests(inside, order[self.stop : self.stop + 1])
        if self.run.has_ended and not (self.run.parent_id or self.is_replay):
            later = top_level_runs(self.run).filter(created_at__gt=self.run.created_at)
            self.next_run_id = later.values_list("id", flat=True).first()
        calls = ModelCall.objects.filter(
            invocation_id__in=self.runs, reply__block_id__in={block.block_id for block in inside}
        )
        calls = calls.select_related("reply").defer("context", "reply__body")
        self.steps = {(call.invocation_id, call.reply.block_id): call for call in calls if call.reply}

    def parent_of(self, block: Block) -> Key | None:
        """The block's parent or, at the top level of a child run, the block that delegated to that run."""
        if block.parent_id:
            return block.invocation_id, block.parent_id
        run = self.runs[block.invocation_id]
        return (run.parent_id, run.parent_block_id) if run.parent_id and run is not self.run else None

    def load(self, blocks: Iterable[Block]) -> list[Block]:
        return with_data(blocks)

    def _load_changed(self, pks: list[int]) -> dict[int, Block]:
        held = {block.pk: block for block in self.blocks.values()}
        versions = Block.objects.filter(pk__in=held).values_list("pk", "last_seq")
        current = {pk: held[pk] for pk, last_seq in versions if held[pk].last_seq == last_seq}
        wanted = Block.objects.filter(pk__in=[pk for pk in pks if pk not in current and pk > 0])
        return current | {block.pk: block for block in self.load(wanted)}

    def _add_ancestors(self, blocks: dict[Key, Block], loaded: Iterable[Block]) -> None:
        held = {key_of(block): block for block in loaded}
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
        """Read the requests that were made during the window's time span, or about one of its blocks."""
        requests = self.all_requests()
        waiting = requests.filter(status=Status.PENDING)
        self.waiting = list(waiting.only("id", "invocation_id", "agent", "tool_name", "created_at")[:20])
        meanwhile = Q(created_at__gte=inside[0].created_at) if self.start and inside else Q()
        for created_at in Block.objects.filter(pk__in=following).values_list("created_at", flat=True):
            meanwhile &= Q(created_at__lt=created_at)
        if meanwhile:
            ids = [each for block in inside for each in (block.block_id, block.data.get("call_id"))]
            named = {each for each in ids if each and isinstance(each, str)}
            requests = requests.filter(meanwhile | Q(block_id__in=named) | Q(tool_call_id__in=named))
        self.requests = list(requests.defer("result", "metadata").reverse()[:MAX_REQUESTS])[::-1]

    def _fold_deltas(self, before: Cursor) -> bool:
        """Apply new text to the window's blocks. Returns False if anything else changed."""
        if before.keys() != self.cursor.keys() or any(before[id][1] != self.cursor[id][1] for id in before):
            return False
        tails = defaultdict(list)
        for run_id, (seq, _) in self.cursor.items():
            if seq - before[run_id][0] > _MAX_DELTAS:
                return False
            if seq > before[run_id][0]:
                events = Event.objects.filter(invocation_id=run_id, seq__gt=before[run_id][0], seq__lte=seq)
                rows = events.order_by("seq").values_list("seq", "block_id", "op", "data")
                for number, block_id, op, data in rows:
                    block = self.blocks.get((run_id, block_id))
                    if block is None or op != "delta":
                        return False
                    if number > block.last_seq:
                        tails[run_id, block_id].append((number, data))
        for key, tail in tails.items():
            block = self.blocks[key]
            block.data = fold(block.kind, block.data, [("delta", data) for _, data in tail])
            block.last_seq = tail[-1][0]
        # With no events at all, this is a heartbeat: check for changes that move no cursor.
        return bool(tails)
