"""The sweep job of workspaces. Nothing waits for it, so it runs less often than the sweep."""

import time

from runs.workspace.applying import finish_abandoned_writing
from runs.workspace.cache import drop_unneeded_copies
from runs.workspace.store import free_unused

INTERVAL_SECONDS = 10
FREED_BATCHES = 20

_due_at = 0.0


def tidy_workspaces() -> None:
    global _due_at
    if time.monotonic() < _due_at:
        return
    _due_at = time.monotonic() + INTERVAL_SECONDS
    finish_abandoned_writing()
    free_unused(FREED_BATCHES)  # The process that deleted the runs does this too, but it may have died.
    drop_unneeded_copies()
