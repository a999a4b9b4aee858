"""Where the hook keeps its own files, and how it writes them."""

import os
from pathlib import Path


def user_folder(variable: str, default: str) -> Path:
    """Sayso's part of an XDG folder. A relative one would be inside the agent's project, and is ignored."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "sayso-hook"


def replace_file(path: Path, text: str, mode: int) -> None:
    """Write all of `text` or none. A symbolic link keeps pointing at the file."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(draft, "x", encoding="utf-8", opener=open_private) as file:
            file.write(text)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
