"""The registry of block kinds that have a custom merge or template."""

from collections.abc import Callable

from runs.protocol.strict_json import Json

# A block with one of these is still being written.
OPEN_STATUSES = ("pending", "receiving", "streaming", "ready", "waiting", "running")

merges: dict[str, Callable[[Json, str, Json], Json]] = {}
templates: dict[str, str] = {}


def register_kind(
    kind: str, *, merge: Callable[[Json, str, Json], Json] | None = None, template: str | None = None
) -> None:
    """Give a kind its own `merge(data, op, change) -> data`, its own Django template, or both."""
    if merge:
        merges[kind] = merge
    if template:
        templates[kind] = template
