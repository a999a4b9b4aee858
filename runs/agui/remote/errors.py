"""The ways in which an exchange with a remote agent can fail."""


class RemoteFailure(Exception):
    """An exchange failed, and what the agent did is unknown. The message is shown to users."""


class AgentError(RemoteFailure):
    """The agent itself reported that its run failed."""


class NotAccepted(RemoteFailure):
    """The agent did not accept the request, so it did nothing."""


class Unreachable(NotAccepted):
    """No connection was made."""
