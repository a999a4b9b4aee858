"""The copies that this process keeps on disk.

No two processes share a copy. So a worker that froze, and lost its lease, can only change a copy that nobody
else reads, and its snapshot is then refused.
"""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from uuid import UUID

from runs.models import Invocation
from runs.models.invocations import UNFINISHED
from runs.models.workspaces import WorkspaceSnapshot
from runs.workspace.copies import Copy
from runs.workspace.errors import Abandoned
from runs.workspace.folders import Folder
from runs.workspace.history import OF_THE_COPY, net_changes, snapshots_of
from runs.workspace.sandbox import temporary_folder

IDLE_SECONDS = 600
_PREFIX = "sayso-copies-"


@dataclass
class _Slot:
    lock: threading.Lock = field(default_factory=threading.Lock)
    copy: Copy | None = None
    users: int = 0
    used_at: float = 0.0


_slots: dict[tuple[UUID, str], _Slot] = {}
_slots_lock = threading.Lock()


@contextmanager
def checked_out(run: Invocation, folder: str, is_abandoned: Callable[[], bool]) -> Iterator[Copy]:
    """The session's copy at its latest snapshot, for one thread at a time.

    The block must leave it equal to `copy.snapshot`, or else raise, which discards it.
    """
    with _slots_lock:
        slot = _slots.setdefault((run.session_id, folder), _Slot())
        slot.users += 1
    try:
        while not slot.lock.acquire(timeout=0.1):
            if is_abandoned():
                raise Abandoned
        try:
            yield _up_to_date(slot, run, folder)
        except BaseException:
            _discard(slot)
            raise
        finally:
            slot.lock.release()
    finally:
        with _slots_lock:
            slot.users, slot.used_at = slot.users - 1, time.monotonic()


def _up_to_date(slot: _Slot, run: Invocation, folder: str) -> Copy:
    snapshots = snapshots_of(run, OF_THE_COPY, folder)
    if slot.copy and slot.copy.snapshot and slot.copy.path.exists():
        since = list(snapshots.filter(number__gte=slot.copy.number))
        if since[:1] == [slot.copy.snapshot]:  # Otherwise the run that made that snapshot has been deleted.
            return _caught_up(slot.copy, since[1:])
    _discard(slot)
    slot.copy = Copy(_new_place(_own_folder()))
    return _caught_up(slot.copy, list(snapshots))


def _caught_up(copy: Copy, newer: list[WorkspaceSnapshot]) -> Copy:
    if newer:
        copy.catch_up(net_changes(newer), newer[-1])
    return copy


def drop_unneeded_copies() -> None:
    """Remove the copies of sessions that have ended or gone idle, and those that dead processes left."""
    _remove_leftovers()
    if not _slots:
        return
    sessions = {session_id for session_id, _ in list(_slots)}
    unfinished = Invocation.objects.filter(session__in=sessions, state__in=UNFINISHED)
    active = set(unfinished.values_list("session", flat=True))
    with _slots_lock:
        for key, slot in list(_slots.items()):
            if not slot.users and (key[0] not in active or time.monotonic() - slot.used_at > IDLE_SECONDS):
                _discard(_slots.pop(key))


def _discard(slot: _Slot) -> None:
    if slot.copy:
        _remove_later(slot.copy.place)
    slot.copy = None


def _new_place(parent: Path, prefix: str = "") -> Path:
    place = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    place.chmod(0o711)  # The sandbox's user must pass through.
    return place


@cache
def _locked_folder() -> Path:
    place = _new_place(temporary_folder(), _PREFIX)
    Folder(place).try_lock()  # Never closed: the lock shows that this process is alive.
    atexit.register(_remove, place)
    return place


def _own_folder() -> Path:
    if not _locked_folder().exists():  # The system has cleaned its temporary files.
        _locked_folder.cache_clear()
    return _locked_folder()


@cache
def _remove_leftovers() -> None:
    for place in temporary_folder().glob(f"{_PREFIX}*") if sys.platform == "linux" else ():
        with suppress(OSError), Folder(place) as folder:
            status = place.lstat()
            # A process locks its folder just after creating it, and before it puts anything there.
            if status.st_uid == os.geteuid() and any(place.iterdir()) and folder.try_lock():
                _remove_later(place)


def _remove_later(place: Path) -> None:
    threading.Thread(target=_remove, args=(place,), name="remove-copy", daemon=True).start()


def _remove(place: Path) -> None:
    """Unlike `shutil.rmtree`, these programs cope with any depth."""
    if os.geteuid():
        subprocess.run(["chmod", "-R", "u+rwX", "--", place], capture_output=True)
    subprocess.run(["rm", "-rf", "--", place], capture_output=True)
