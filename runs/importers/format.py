"""What an import format is. `registry.py` lists them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from runs.importers.logs.log import Log
from runs.importers.storing import import_run
from runs.models import Caller, Invocation
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory

Store = Callable[[Json, Json, Caller], Invocation | None]


@dataclass(frozen=True)
class Format:
    """A format has `store` if a record is one run, `read_runs` if it is several, or `log` if it is a line.

    `store(record, origin, by)` returns None for a run that is there already, and raises `Invalid`. A bare
    list of messages arrives as `{"messages": [...]}`. `read_runs` yields the error of a run that it cannot
    read, and goes on.
    """

    name: str
    detect: Callable[[Json], bool]
    store: Store | None = None
    read_runs: Callable[[Json], Iterable[Trajectory | Invalid]] | None = None
    log: type[Log] | None = None


def storing(read: Callable[[Json], Trajectory]) -> Store:
    """The `store` of a format that only has to turn a record into a `Trajectory`."""
    return lambda record, origin, by: import_run(read(record), origin, by=by)
