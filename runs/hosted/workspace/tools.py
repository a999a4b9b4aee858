"""A workspace's tools, as the model sees them. `WorkspaceThread` runs their calls."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated

from pydantic import AfterValidator, Field

from runs.agent.arguments import Signature
from runs.agent.tools import Tool
from runs.agent.workspace import MOUNT, Workspace

APPLY = "apply_changes"
ARGUMENT_BYTES = 100_000  # Linux passes a program no argument over 128 KiB.


@dataclass(eq=False, kw_only=True)
class WorkspaceTool(Tool):
    workspace: Workspace


def _check_text(text: str) -> str:
    text.encode()  # It raises for a lone surrogate.
    return text


def _check_argument(text: str) -> str:
    if "\0" in text:
        raise ValueError("it may not hold a NUL character")
    if len(text.encode()) > ARGUMENT_BYTES:
        raise ValueError(f"it is longer than the limit of {ARGUMENT_BYTES:,} bytes")
    return text


Text = Annotated[str, AfterValidator(_check_text)]
Argument = Annotated[str, Field(min_length=1), AfterValidator(_check_argument)]
LeaveOut = Annotated[list[str], Field(description="Files or folders whose changes are not to be written.")]


def shell(command: Argument) -> None:
    """Run a bash command in your private copy of the project, at {mount}, and get its output. There is no
    network and no input. Only the files in {mount} outlast the command: its processes, its variables and /tmp
    do not. It is stopped after {timeout:g} seconds. Files of credentials, such as .env and private keys, may
    have been left out of the copy. Do not recreate them: if you need one, tell the user."""


def read_file(path: Argument) -> None:
    """Read a text file of your private copy. The path is relative to the project's folder."""


def write_file(path: Argument, content: Text) -> None:
    """Create or replace a file in your private copy, with any missing folders."""


def edit_file(path: Argument, old: Annotated[Text, Field(min_length=1)], new: Text) -> None:
    """Replace the text `old`, which must occur exactly once, with `new` in a file of your private copy."""


def apply_changes(summary: Annotated[str, Field(pattern=r"\S")], leave_out: LeaveOut = []) -> None:  # noqa: B006
    """Show a person all the changes in your private copy, and if they approve, write them to the real
    project. Nothing else that you do reaches it. Call this once the work is done and checked, with a summary
    of what changed and why. Changes under .git are never written."""


@cache
def tools_for(workspace: Workspace) -> list[Tool]:
    return [
        WorkspaceTool(
            name=function.__name__,
            description=" ".join(str(function.__doc__).split()).format(
                mount=MOUNT, timeout=workspace.timeout
            ),
            parameters=Signature(function),
            workspace=workspace,
            # After a crash, a command starts again from its snapshot, and writing is finished or undone.
            idempotent=True,
            requires_permission=function is apply_changes,
            risk="medium" if function is apply_changes else None,
        )
        for function in (shell, read_file, write_file, edit_file, apply_changes)
    ]
