"""The client's exceptions. When a gate raises any of them, the gated function was not called."""

from typing import Any

from sayso_client.decisions import Decision
from sayso_client.encoding import as_text


class SaysoError(Exception):
    pass


class Unreachable(SaysoError):
    """The server did not answer within the retry period."""


class Refused(SaysoError):
    """The server rejected the call, for example for a wrong token or a key reused with other arguments."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status, self.code, self.message = status, code, message

    def __str__(self) -> str:
        return f"Sayso refused this ({self.status} {self.code}): {self.message}"


class Aborted(SaysoError):
    """The run was ended on the server, so the agent should stop."""


class _RequestError(SaysoError):
    def __init__(self, decision: Decision, *details: Any) -> None:
        super().__init__(decision, *details)  # As `args`, so that the exception can be pickled.
        self.decision = decision
        self.hitl_id, self.url, self.reason = decision.hitl_id, decision.url, decision.reason

    def __str__(self) -> str:
        return self.decision.note


class Denied(_RequestError):
    """The request was denied. Subclasses cover the other ways in which a request ends without approval."""


class Corrected(Denied):
    """The reviewer replied instead of approving. The reply is `decision.value`."""


class Expired(Denied):
    """Nobody answered in time."""


class Cancelled(Denied):
    """The request was cancelled, or its approval withdrawn."""


class Pending(_RequestError):
    """Raised with `wait=False` while the call cannot start yet. Call again later."""

    def __str__(self) -> str:
        return (
            self.decision.note if self.decision.outcome == "pending" else "Approved, but its run is paused."
        )


class AlreadyStarted(_RequestError):
    """Another call spent this approval. `outcome` is `succeeded`, `failed`, or `unknown` until it reports."""

    def __init__(self, decision: Decision, outcome: str, result: Any) -> None:
        super().__init__(decision, outcome, result)
        self.outcome, self.result = outcome, result

    def __str__(self) -> str:
        if self.outcome == "unknown":
            return "This call was already started, and its outcome is unknown. It was not run again."
        result = "." if self.result is None else f": {as_text(self.result)}"
        return f"This call already ran and {self.outcome}{result}"


def denial(decision: Decision) -> Denied:
    kinds = {"replied": Corrected, "expired": Expired, "cancelled": Cancelled}
    return kinds.get(decision.outcome, Denied)(decision)
