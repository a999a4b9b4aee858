"""Every key of `Invocation.driver_state`. Stored runs hold these keys, so none may be renamed."""

from enum import StrEnum

# Hosted runs.
INSTRUCTIONS = "instructions"  # A fork's replacement for the agent's instructions.
MODEL = "model"  # A fork's replacement for the agent's model.
BUDGET = "budget"  # Extensions of the budget, and the request for the next one.
COMPACTION = "memory"  # What the run has measured about the model's context window.
TEAM = "team"  # A team's progress through its plan. Its `stage` is a `TeamStage`.

# Hosted runs that an AG-UI client started.
CLIENT_TOOLS = "client_tools"  # Definitions of the tools that the client runs itself.
EXTRA_INSTRUCTIONS = "extra_instructions"  # The client's context, added to the system prompt.
AGUI = "agui"  # The client's own ids for its messages.

# Remote runs.
REMOTE = "remote"  # The state of the exchange with the remote agent.

# External runs.
ENDING = "ending"  # How the run ends once its requests are finished. Empty in a run made for one request.

# Imported runs.
AS_EXPORTED = "as_exported"  # Values of a `trajectories` record that an imported run cannot hold.
LOG_PIECES = "log_pieces"  # A short digest of each piece of its log that the run holds.

# Any run.
RESTORED = "restored"  # The run came from a backup, and may have continued after the backup was made.


class TeamStage(StrEnum):
    NEW = "new"
    THINKING = "thinking"  # It is the leader model's turn.
    APPROVING = "approving"  # The plan waits for a reviewer.
    RUNNING = "running"
