"""Sayso's inbox, live page and history for an agent that runs in your own process."""

from sayso_client.blocks import Block, ToolCall
from sayso_client.client import AsyncSayso, Sayso
from sayso_client.decisions import Decision
from sayso_client.errors import (
    Aborted,
    AlreadyStarted,
    Cancelled,
    Corrected,
    Denied,
    Expired,
    Pending,
    Refused,
    SaysoError,
    Unreachable,
)
from sayso_client.permissions import Permission
from sayso_client.runs import AsyncRun, Guidance, Run

__all__ = [
    "Aborted",
    "AlreadyStarted",
    "AsyncRun",
    "AsyncSayso",
    "Block",
    "Cancelled",
    "Corrected",
    "Decision",
    "Denied",
    "Expired",
    "Guidance",
    "Pending",
    "Permission",
    "Refused",
    "Run",
    "Sayso",
    "SaysoError",
    "ToolCall",
    "Unreachable",
]
