"""The form in which every importer returns a conversation."""

from dataclasses import dataclass, field
from datetime import datetime

from runs.protocol.strict_json import Json


@dataclass(slots=True)
class ImportedMessage:
    """A message in OpenAI's chat form, with the details that this form cannot hold."""

    body: Json
    is_context: bool = False
    is_error: bool = False
    is_observation: bool = False  # A program's output that the model read in the user's role.
    source: Json = field(default_factory=dict)  # The file's other fields for this message.
    delegated: "list[Trajectory]" = field(default_factory=list)
    at: datetime | None = None  # When it was written, if the file says.
    reply_id: str = ""  # Shared by the pieces of one reply, in a log that writes each on its own line.


@dataclass(slots=True)
class Trajectory:
    turns: list[ImportedMessage]
    agent: str = ""
    model: str = ""
    title: str = ""
    tools: list[Json] | None = None
    reward: float | None = None
    usage: Json = field(default_factory=dict)
    metadata: Json = field(default_factory=dict)
    task_key: str = ""
    session_key: str = ""
    error: str | None = None
    warnings: list[str] = field(default_factory=list)  # Optional fields that could not be read.
    started_at: datetime | None = None
    ended_at: datetime | None = None
    source_key: str = ""  # A log's own name for the run, by which a later import finds and extends it.

    @property
    def period(self) -> tuple[datetime, datetime] | None:
        """The earliest and the latest time that the file gives."""
        given = (self.started_at, self.ended_at, *(turn.at for turn in self.turns if not turn.is_context))
        times = [time for time in given if time]
        return (min(times), max(times)) if times else None
