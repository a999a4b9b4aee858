"""Where `runs` needs the layers above it. They add their functions at start-up.

Every hook but `sweep` is called inside the transaction that makes the change.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, ParamSpec

if TYPE_CHECKING:
    from django.contrib.auth.models import User

    from runs.models import Caller, HitlRequest, Invocation, Project
    from runs.protocol.answers import Answer

P = ParamSpec("P")


class Hook(Generic[P]):
    def __init__(self) -> None:
        self.functions: list[Callable[P, object]] = []

    def add(self, function: Callable[P, object]) -> Callable[P, object]:
        self.functions.append(function)
        return function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        for function in self.functions:
            function(*args, **kwargs)


submit_answer: "Hook[[HitlRequest, Answer, Caller]]" = Hook()
request_opened: "Hook[[HitlRequest]]" = Hook()
request_resolved: "Hook[[HitlRequest]]" = Hook()
run_ended: "Hook[[Invocation]]" = Hook()
reviewer_left: "Hook[[Project, User]]" = Hook()  # The user has just lost the right to answer there.
describe_reviewer_leaving: "Hook[[Project, User, list[str]]]" = Hook()  # Appends what that would cause.
sweep: "Hook[[]]" = Hook()
