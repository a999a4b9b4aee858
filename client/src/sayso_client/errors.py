"""Why a call did not run. Whichever of these a gate raises, its function was not called."""

from typing import Any

from sayso_client.decisions import Decision
from sayso_client.encoding import as_text


class SaysoError(Exception):
    pass


class Unreachable(SaysoError):
    """The server did not answer, for as long as the client was told to try."""


class Refused(SaysoError):
    """The server turned the call down, as it does for a wrong token or a key used with other arguments."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(status, code, message)
        self.status, self.code, self.message = status, code, message

    def __str__(self) -> str:
        return f"Sayso refused this ({self.status} {self.code}): {self.message}"


class Aborted(SaysoError):
    """The run was ended on the server, so the agent should stop."""


class _AboutRequest(SaysoError):
    def __init__(self, decision: Decision, *more: Any) -> None:
        super().__init__(decision, *more)  # As `args`, so that the exception can be pickled.
        self.decision = decision
        self.hitl_id, self.url, self.reason = decision.hitl_id, decision.url, decision.reason

    def __str__(self) -> str:
        return self.decision.note


class Denied(_AboutRequest):
    """There is no approval. A plain `Denied` is a refusal; its subclasses are the other ways to get none."""


class Corrected(Denied):
    """The reviewer replied instead of approving. The reply is `decision.value`."""


class Expired(Denied):
    """Nobody answered in time."""


class Cancelled(Denied):
    """The request was cancelled, or its approval withdrawn."""


class Pending(_AboutRequest):
    """With `wait=False`: call again later."""

    def __str__(self) -> str:
        return (
            self.decision.note if self.decision.outcome == "pending" else "Approved, but its run is paused."
        )


class AlreadyStarted(_AboutRequest):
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
