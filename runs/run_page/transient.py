"""Transient events: shown to current viewers, never stored, and so missing from a fresh page."""

import logging
from copy import copy
from itertools import count
from uuid import UUID

from runs.models import Block
from runs.protocol import strict_json
from runs.protocol.merge import fold
from runs.protocol.strict_json import Json
from runs.run_page.window import Key, Window

logger = logging.getLogger(__name__)

MAX_BLOCKS = 20
MAX_CHARACTERS = 4_000


class TransientBlocks:
    """A transient event makes a block of its own, or alters a stored one until that one's next event."""

    def __init__(self) -> None:
        self.blocks: dict[Key, Block] = {}
        self.changes: dict[Key, int] = {}
        self._numbers = count(1)

    def update(self, window: Window, notices: list[Json]) -> None:
        for key in list(self.blocks):
            run, stored = window.runs.get(key[0]), window.blocks.get(key)
            if run is None or run.has_ended or (stored and stored.last_seq != self.blocks[key].last_seq):
                self._drop(key)
        for notice in notices:
            for event in notice.get("transient", ()):
                run = window.runs.get(UUID(notice["invocation"]))
                if run and not run.has_ended:
                    self._add(window, (run.id, event["block_id"]), event)

    def _add(self, window: Window, key: Key, event: Json) -> None:
        block = self.blocks.get(key)
        if block is None and key in window.blocks:
            block = copy(window.blocks[key])
            block.data = strict_json.clone(block.data)
        elif block is None:
            block = Block(invocation_id=key[0], block_id=key[1], kind=event["kind"], first_seq=0, last_seq=0)
            block.parent_id, block.actor = event["parent_id"] or "", event["actor"]
            block.data = {}
        try:
            block.data = fold(block.kind, block.data, [(event["op"], event["data"])])
        except Exception as error:  # Transient events are not validated on arrival.
            logger.debug("A transient event does not fit its block: %r", error)
            return
        if block.pk is None and isinstance(text := block.data.get("content"), str):
            block.data["content"] = text[-MAX_CHARACTERS:]
        self.blocks[key], self.changes[key] = block, next(self._numbers)
        if len(self.blocks) > MAX_BLOCKS:
            self._drop(min(self.changes, key=self.changes.__getitem__))

    def _drop(self, key: Key) -> None:
        del self.blocks[key], self.changes[key]
