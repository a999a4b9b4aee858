"""Every model of this app. Django finds only those that are imported here."""

from runs.models.access import Caller, Identity, Membership, Project, Role, Token
from runs.models.audit import AuditEntry
from runs.models.blocks import Block, Event
from runs.models.calls import Callback, Checkpoint, ToolCall
from runs.models.invocations import Driver, Guidance, Invocation, Session, State
from runs.models.keys import UsedKey
from runs.models.memory import Memory
from runs.models.messages import Message, ModelCall, Prompt, Summary
from runs.models.remote import RemoteAgent, RemoteThread
from runs.models.replies import StoredReply
from runs.models.requests import HitlRequest, Status, Via
from runs.models.rules import Rule
from runs.models.search import Facet, IndexProgress, Passage
from runs.models.traces import Trace, TracePart, TraceSpan
from runs.models.uploads import Upload, UploadPiece
from runs.models.workspaces import ChangeSet, Chunk, WorkspaceSnapshot

__all__ = [
    "AuditEntry",
    "Block",
    "Callback",
    "Caller",
    "ChangeSet",
    "Checkpoint",
    "Chunk",
    "Driver",
    "Event",
    "Facet",
    "Guidance",
    "HitlRequest",
    "Identity",
    "IndexProgress",
    "Invocation",
    "Membership",
    "Memory",
    "Message",
    "ModelCall",
    "Passage",
    "Project",
    "Prompt",
    "RemoteAgent",
    "RemoteThread",
    "Role",
    "Rule",
    "Session",
    "State",
    "Status",
    "StoredReply",
    "Summary",
    "Token",
    "ToolCall",
    "Trace",
    "TracePart",
    "TraceSpan",
    "Upload",
    "UploadPiece",
    "UsedKey",
    "Via",
    "WorkspaceSnapshot",
]
