"""Events of `runs` that higher layers can act on. Each app's `apps.py` connects its functions.

A hook is called inside the transaction that makes the change, unless its comment says otherwise.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

if TYPE_CHECKING:
    from django.contrib.auth.models import User

    from runs.models import HitlRequest, Invocation, Project
    from runs.protocol.strict_json import Json

P = ParamSpec("P")


class Stage(IntEnum):
    """A hook calls its functions stage by stage, and within a stage in the order they were connected."""

    STATE = 1  # Changes to the rows that the event is about.
    NOTIFY = 2
    RECORD = 3  # The search index, logs and traces.
    FOLLOW_UP = 4  # Whatever may end the run, so that the request's notification comes before the run's.


class Hook(Generic[P]):
    def __init__(self) -> None:
        self._connected: list[tuple[Stage, Callable[P, Any]]] = []

    def connect(self, *functions: Callable[P, Any], stage: Stage = Stage.STATE) -> None:
        self._connected += [(stage, function) for function in functions]
        self._connected.sort(key=lambda entry: entry[0])

    @property
    def functions(self) -> list[Callable[P, Any]]:
        return [function for _, function in self._connected]

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for function in self.functions:
            function(*args, **kwargs)


request_opened: "Hook[[HitlRequest]]" = Hook()
request_resolved: "Hook[[HitlRequest]]" = Hook()
run_ended: "Hook[[Invocation]]" = Hook()
runs_deleted: "Hook[[]]" = Hook()  # Called after the commit.
reviewer_left: "Hook[[Project, User]]" = Hook()  # The user has just lost the right to answer there.
describe_reviewer_leaving: "Hook[[Project, User, list[str]]]" = Hook()  # Appends what that would cause.
# Called with no lock held, for an edit that has passed its schema. A function raises `Invalid`, or returns
# the arguments as they would run, or None to leave them as they are.
check_edit: "Hook[[HitlRequest, Json]]" = Hook()
# Called every second by each worker, outside any transaction.
sweep: "Hook[[]]" = Hook()
