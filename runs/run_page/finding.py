"""Which window a link opens, and what in it to point at."""

from collections.abc import Iterable
from uuid import UUID

from django.db.models import Q, TextField
from django.db.models.functions import Cast

from runs.models import Block, HitlRequest, ModelCall
from runs.run_page.tree import Item, arrange
from runs.run_page.window import Key, Window, key_of, last_window

_CANDIDATES = 200


def open_at_block(scene: Window, order: list[int], key: Key) -> str:
    """Read the window around a block. Returns the id of its element, or nothing if there is no such block."""
    position = scene.position_of(key, order)
    scene.start = last_window(position or 0)
    scene.read_window(order)
    waiting = arrange(scene, {})
    while waiting:
        if isinstance(item := waiting.pop(), Item):
            if key in (key_of(item.block), item.result and key_of(item.result)):
                return item.id
            waiting += item.children
    return ""


def open_at_request(scene: Window, order: list[int], hitl_request: HitlRequest) -> str:
    earlier = Block.objects.filter(
        invocation_id__in=scene.runs, created_at__lte=hitl_request.created_at
    ).count()
    scene.start = last_window(max(0, earlier - 1))
    scene.read_window(order)
    return f"r-{hitl_request.id.hex}"


def next_error(scene: Window, later: list[int]) -> Key | None:
    """The first failure among the blocks `later`, which are in order and run to the end."""
    if not later:
        return None
    blocks = Block.objects.filter(invocation_id__in=scene.runs, pk__gte=later[0])
    # No column says so. The text narrows the search, and the data decides.
    likely = blocks.alias(text=Cast("snapshot", TextField())).filter(
        Q(kind="error")
        | Q(text__contains='"is_error":true')
        | Q(text__contains='"status":"failed"')
        | Q(text__contains='"status":"error"')
    )
    for block in likely.order_by("created_at", "pk")[:_CANDIDATES].iterator(20):
        data = block.snapshot
        if block.kind == "error" or data.get("is_error") or data.get("status") in ("failed", "error"):
            return key_of(block)
    return None


def last_failed_call(run_ids: Iterable[UUID]) -> ModelCall | None:
    failed = ModelCall.objects.filter(invocation_id__in=run_ids).exclude(error="")
    return failed.only("invocation_id", "step").order_by("pk").last()


def next_request(scene: Window, later: list[int]) -> UUID | None:
    """The first request since the first of the blocks `later`."""
    since = Block.objects.filter(pk__in=later[:1]).values("created_at")
    requests = HitlRequest.objects.filter(invocation_id__in=scene.runs, created_at__gte=since[:1])
    return requests.order_by("created_at").values_list("id", flat=True).first() if later else None
