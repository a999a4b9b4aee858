"""A window as a tree: each call with its result and its decision, each child run under its parent's block."""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from uuid import UUID

from runs.conversation.values import value_text
from runs.models import Block, HitlRequest, Invocation, ModelCall
from runs.protocol.strict_json import Json
from runs.run_page.window import Key, Window, key_of


@lru_cache(maxsize=10_000)
def element_id(run_id: UUID, block_id: str) -> str:
    """Block ids are unique only within a run, and may hold any character."""
    digest = hashlib.blake2b(block_id.encode(errors="replace"), digest_size=6).hexdigest()
    return f"b-{run_id.hex[:12]}-{digest}"


@dataclass(eq=False)
class Item:
    block: Block
    run: Invocation
    step: ModelCall | None = None
    result: Block | None = None
    child_run: Invocation | None = None
    parent: "Item | None" = None
    requests: list[HitlRequest] = field(default_factory=list)
    children: "list[Item | HitlRequest]" = field(default_factory=list)

    @property
    def data(self) -> Json:
        return self.block.data

    @property
    def kind(self) -> str:
        return "hitl" if self.block.kind == "hitl_request" else self.block.kind

    @property
    def last_seq(self) -> int:
        return max(self.block.last_seq, self.result.last_seq if self.result else 0)

    @property
    def is_transient(self) -> bool:
        return self.block.pk is None

    @property
    def id(self) -> str:
        return element_id(self.run.id, self.block.block_id)

    def descends_from(self, other: "Item") -> bool:
        item: Item | None = self
        while item and item is not other:
            item = item.parent
        return item is other


def build_tree(window: Window, transient: dict[Key, Block]) -> list[Item | HitlRequest]:
    """Returns the top level. `transient` holds the blocks that transient events made or altered."""
    items: dict[Key, Item] = {}
    calls: dict[Key, Item] = {}
    for key, stored in window.blocks.items():
        block = transient.get(key, stored)
        item = items[key] = Item(block, window.runs[key[0]], window.steps.get(key))
        if item.kind == "tool_use":
            calls[key[0], value_text(block.data.get("call_id")) or key[1]] = item
        elif item.kind == "tool_result" and (call := _call_of(block, items, calls)):
            call.result = block
            items[key] = call  # Whatever names the result now belongs to its call.
    shown = list(dict.fromkeys(items.values()))
    hosts = _hosts_of_child_runs(window, items, shown)
    top: list[Item | HitlRequest] = []
    for item in shown:
        parent = item.parent or items.get((item.run.id, item.block.parent_id)) or hosts.get(item.run.id)
        item.parent = None
        if parent and not parent.descends_from(item):
            item.parent = parent
        (item.parent.children if item.parent else top).append(item)
    questions = {value_text(item.data.get("hitl_id")): item for item in shown if item.kind == "hitl"}
    for hitl_request in window.requests:
        run_id = hitl_request.invocation_id
        owner = (
            items.get((run_id, hitl_request.block_id))
            or calls.get((run_id, hitl_request.tool_call_id))
            or questions.get(hitl_request.hitl_id)
        )
        if owner:
            owner.requests.append(hitl_request)
        owner = owner or hosts.get(run_id)
        _insert(hitl_request, owner.children if owner else top)
    # Transient blocks go last and have no children: only some viewers have them, so they must move nothing.
    for key, block in transient.items():
        if key not in items:
            parent = items.get((key[0], block.parent_id)) or hosts.get(key[0])
            (parent.children if parent else top).append(Item(block, window.runs[key[0]], parent=parent))
    return top


def _call_of(result: Block, items: dict[Key, Item], calls: dict[Key, Item]) -> Item | None:
    call = items.get((result.invocation_id, result.parent_id))
    if call is None or call.kind != "tool_use":
        call = calls.get((result.invocation_id, value_text(result.data.get("tool_use_id"))))
    return call if call and call.result is None and not result.data.get("late") else None


def _hosts_of_child_runs(window: Window, items: dict[Key, Item], shown: list[Item]) -> dict[UUID, Item]:
    """The item under which each child run nests. A run without a block of its own gets a placeholder."""
    hosts = {}
    active = {item.run.id for item in shown} | {
        hitl_request.invocation_id for hitl_request in window.requests
    }
    for run in window.runs.values():
        if run is window.run or run.parent_id is None:
            continue
        named = host = items.get((run.parent_id, run.parent_block_id))
        if host is None or host.kind != "sub_agent" or host.child_run:
            if run.id not in active:
                continue
            block = Block(pk=0, invocation_id=run.parent_id, block_id=str(run.id), kind="sub_agent")
            block.data, block.first_seq, block.last_seq = {}, 0, 0
            host = items[key_of(block)] = Item(block, window.runs[run.parent_id], parent=named)
            first = next((at for at, item in enumerate(shown) if item.run is run), len(shown))
            shown.insert(first, host)
        host.child_run, hosts[run.id] = run, host
    return hosts


def _insert(hitl_request: HitlRequest, siblings: list[Item | HitlRequest]) -> None:
    """Insert the request before the first sibling that is newer."""
    newer = (at for at, sibling in enumerate(siblings) if _came_after(sibling, hitl_request))
    siblings.insert(next(newer, len(siblings)), hitl_request)


def _came_after(sibling: Item | HitlRequest, hitl_request: HitlRequest) -> bool:
    if not isinstance(sibling, Item):
        return False
    block = sibling.block
    if block.pk > 0 and block.invocation_id == hitl_request.invocation_id:
        return block.first_seq > hitl_request.after_seq
    return block.pk != 0 and block.created_at > hitl_request.created_at
