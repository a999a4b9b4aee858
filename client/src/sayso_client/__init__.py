"""Sayso's inbox, live page and history for an agent that runs in your own process."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

# Imported on first use: `sayso-hook` starts on every tool call, and cannot afford httpx and pydantic.
_EXPORTS = {
    "blocks": ("Block", "ToolCall"),
    "client": ("AsyncSayso", "Sayso"),
    "decisions": ("Decision",),
    "errors": (
        "Aborted",
        "AlreadyStarted",
        "Cancelled",
        "Corrected",
        "Denied",
        "Expired",
        "Pending",
        "Refused",
        "SaysoError",
        "Unreachable",
    ),
    "permissions": ("Permission",),
    "runs": ("AsyncRun", "Guidance", "Run"),
}

if not TYPE_CHECKING:  # Otherwise a type checker would accept any name.

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
