"""The declaration of a workspace."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from runs.agent.tools import check_number

MOUNT = "/workspace"  # Where commands see the copy.
TOOL_NAMES = ("shell", "read_file", "write_file", "edit_file", "apply_changes")
_LIMITS = (
    "max_output_bytes",
    "max_file_bytes",
    "max_bytes",
    "max_files",
    "max_processes",
    "max_memory_bytes",
)


@dataclass(eq=False)
class Workspace:
    """A folder of which each session gets a private copy, and the sandbox in which commands work on it."""

    path: str | os.PathLike[str]
    _: KW_ONLY
    read_only: Sequence[str | os.PathLike[str]] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    exclude: Sequence[str] = ()
    allow_secrets: Sequence[str] = ()
    timeout: float = 300
    max_output_bytes: int = 2**20
    max_file_bytes: int = 100 * 2**20
    max_bytes: int = 2**30
    max_files: int = 100_000
    max_processes: int = 256
    max_memory_bytes: int = 4 * 2**30

    def __post_init__(self) -> None:
        self.folder = _absolute(self.path, "A workspace's path")
        who = f"Workspace '{self.path}':"
        for option in ("read_only", "exclude", "allow_secrets"):
            if not isinstance(getattr(self, option), list | tuple):
                raise TypeError(f"{who} {option} must be a list.")
        for option in ("exclude", "allow_secrets"):
            if not all(isinstance(glob, str) for glob in getattr(self, option)):
                raise TypeError(f"{who} each item of {option} must be a string.")
            # A glob starts at the folder, so a pasted full path would silently match nothing.
            setattr(self, option, [_below(self.folder, glob) for glob in getattr(self, option)])
        if not isinstance(self.env, Mapping):
            raise TypeError(f"{who} env must be a dict.")
        for name, value in self.env.items():
            if (
                not (isinstance(name, str) and name.isidentifier() and isinstance(value, str))
                or "\0" in value
            ):
                raise TypeError(f"{who} env must map variables' names to strings, and {name!r} does not.")
        check_number(f"{who} timeout", self.timeout, above=0)
        for option in _LIMITS:
            check_number(f"{who} {option}", getattr(self, option), above=0)
            setattr(self, option, int(getattr(self, option)))
        self.read_only_folders = [_absolute(each, f"{who} each read_only folder") for each in self.read_only]
        for folder in self.read_only_folders:
            if folder in ("/", "/dev", "/tmp") or Path(folder).parts[1] in (MOUNT[1:], "proc"):
                raise ValueError(f"{who} the sandbox has its own {folder}, so read_only cannot name it.")


def _below(folder: str, glob: str) -> str:
    full = os.path.expanduser(glob)  # noqa: PTH111 - pathlib would drop a leading `./`
    return full.removeprefix(folder) if full.startswith(f"{folder}/") else glob


def _absolute(path: object, what: str) -> str:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"{what} must be the path of a folder, not {path!r}.")
    # Links are not resolved: a stored session must still match after a link such as `current` has moved.
    return os.path.normpath(Path(path).expanduser().absolute())
