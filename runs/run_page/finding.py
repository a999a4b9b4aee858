"""Finding the window and the element that a link points at."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from uuid import UUID

from django.db.models import Q, TextField
from django.db.models.functions import Cast

from runs.conversation.messages import block_url
from runs.models import Block, HitlRequest, ModelCall
from runs.protocol.strict_json import Json
from runs.run_page.tree import Item, build_tree
from runs.run_page.window import Key, Window, key_of, last_window

_CANDIDATES = 200
_FAILURE_SIGNS = ('"is_error":true', '"status":"failed"', '"status":"error"')


def open_at_block(window: Window, order: list[int], key: Key) -> str:
    """Read the window around a block. Returns the id of its element, or "" if the block is unknown."""
    window.read_blocks(order, last_window(window.position_of(key, order) or 0))
    waiting = build_tree(window, {})
    while waiting:
        if isinstance(item := waiting.pop(), Item):
            if key in (key_of(item.block), item.result and key_of(item.result)):
                return item.id
            waiting += item.children
    return ""


def open_at_request(window: Window, order: list[int], hitl_request: HitlRequest) -> str:
    earlier = Block.objects.filter(invocation_id__in=window.runs, created_at__lte=hitl_request.created_at)
    window.read_blocks(order, last_window(max(0, earlier.count() - 1)))
    return f"r-{hitl_request.id.hex}"


def next_error(window: Window, later: list[int]) -> Key | None:
    """The first failure among the blocks `later`, which are in order and run to the end."""
    if not later:
        return None
    blocks = Block.objects.filter(invocation_id__in=window.runs, pk__gte=later[0])
    # No column marks a failure. A text search finds candidates, and their parsed data is then checked.
    likely = blocks.alias(text=Cast("snapshot", TextField())).filter(
        reduce(or_, (Q(text__contains=sign) for sign in _FAILURE_SIGNS), Q(kind="error"))
    )
    for block in likely.order_by("created_at", "pk")[:_CANDIDATES].iterator(20):
        data = block.snapshot
        if block.kind == "error" or data.get("is_error") or data.get("status") in ("failed", "error"):
            return key_of(block)
    return None


def incomplete_steps(window: Window) -> Json:
    """How many steps a trace or a log left incomplete, in any window, and a link to the first."""
    notices = Block.objects.filter(invocation_id__in=window.runs, kind="trace_gap").order_by("pk")
    if (first := notices.values_list("invocation_id", "block_id").first()) is None:
        return {}
    run_id, block_id = first
    return {"url": block_url(run_id, block_id, window.run.id), "count": notices.count()}


def last_failed_call(run_ids: Iterable[UUID]) -> ModelCall | None:
    failed = ModelCall.objects.filter(invocation_id__in=run_ids).exclude(error="")
    return failed.only("invocation_id", "step").order_by("pk").last()


def next_request(window: Window, later: list[int]) -> UUID | None:
    """The first request since the first of the blocks `later`, or else the run's first request."""
    since = Block.objects.filter(pk__in=later[:1]).values("created_at")
    ids = window.all_requests().values_list("id", flat=True)
    return (ids.filter(created_at__gte=since[:1]).first() if later else None) or ids.first()
