"""Transient events: seen by whoever is watching, and gone from the next fresh page."""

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

MOST_BLOCKS = 20
MOST_CHARACTERS = 4_000


class TransientBlocks:
    """A transient event makes a block of its own, or alters a stored one until that one's next event."""

    def __init__(self) -> None:
        self.blocks: dict[Key, Block] = {}
        self.changes: dict[Key, int] = {}
        self._numbers = count(1)

    def update(self, scene: Window, notices: list[Json]) -> None:
        for key in list(self.blocks):
            run, stored = scene.runs.get(key[0]), scene.blocks.get(key)
            if run is None or run.has_ended or (stored and stored.last_seq != self.blocks[key].last_seq):
                self._drop(key)
        for notice in notices:
            for event in notice.get("transient", ()):
                run = scene.runs.get(UUID(notice["invocation"]))
                if run and not run.has_ended:
                    self._add(scene, (run.id, event["block_id"]), event)

    def _add(self, scene: Window, key: Key, event: Json) -> None:
        block = self.blocks.get(key)
        if block is None and key in scene.blocks:
            block = copy(scene.blocks[key])
            block.data = strict_json.clone(block.data)
        elif block is None:
            block = Block(
                invocation_id=key[0],
                block_id=key[1],
                parent_id=event["parent_id"] or "",
                kind=event["kind"],
                actor=event["actor"],
                first_seq=0,
                last_seq=0,
            )
            block.data = {}
        try:
            block.data = fold(block.kind, block.data, [(event["op"], event["data"])])
        except Exception as error:  # Nothing was stored, so nobody has merged this event before.
            logger.debug("A transient event does not fit its block: %r", error)
            return
        if block.pk is None and isinstance(text := block.data.get("content"), str):
            block.data["content"] = text[-MOST_CHARACTERS:]
        self.blocks[key], self.changes[key] = block, next(self._numbers)
        if len(self.blocks) > MOST_BLOCKS:
            self._drop(min(self.changes, key=self.changes.__getitem__))

    def _drop(self, key: Key) -> None:
        del self.blocks[key], self.changes[key]
