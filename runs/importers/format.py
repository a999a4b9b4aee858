"""What an import format is. `registry.py` lists them."""

from collections.abc import Callable
from dataclasses import dataclass

from runs.importers.storing import import_run
from runs.models import Caller, Invocation
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory

Store = Callable[[Json, Json, Caller], Invocation | None]


@dataclass(frozen=True)
class Format:
    """`store(record, origin, by)` returns None for a run that is there already, and raises `Invalid`.

    A bare list of messages arrives as `{"messages": [...]}`.
    """

    name: str
    detect: Callable[[Json], bool]
    store: Store


def storing(read: Callable[[Json], Trajectory]) -> Store:
    """The `store` of a format that only has to turn a record into a `Trajectory`."""
    return lambda record, origin, by: import_run(read(record), origin, by=by)
