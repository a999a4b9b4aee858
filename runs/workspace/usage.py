"""What a sandbox's processes use, read from the sandbox's own /proc."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_FIELD = re.compile(rb"^(Threads|RssAnon|RssShmem):\s+(\d+)", re.MULTILINE)


@dataclass
class Usage:
    threads: int = 0
    memory_bytes: int = 0
    deleted_bytes: int = 0  # A deleted file fills the disk for as long as it is open.


def measure_processes(init_id: int) -> Usage:
    """Processes may end at any moment, so whatever cannot be read counts as nothing."""
    usage, deleted, root = Usage(), {}, Path(f"/proc/{init_id}/root")
    with suppress(OSError):
        if (root / "proc").samefile("/proc"):  # The sandbox is still being set up.
            return usage
        for process in (root / "proc").glob("[0-9]*"):
            with suppress(OSError):
                fields = {
                    name: int(value) for name, value in _FIELD.findall((process / "status").read_bytes())
                }
                usage.threads += fields.pop(b"Threads", 1)
                usage.memory_bytes += 1024 * sum(fields.values())
                for descriptor in (process / "fd").iterdir():
                    if (status := descriptor.stat()).st_nlink == 0:
                        deleted[status.st_dev, status.st_ino] = status.st_blocks * 512
    usage.deleted_bytes = sum(deleted.values())
    return usage
