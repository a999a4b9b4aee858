"""Gates the OpenAI Agents SDK's shell, patch and custom tools, which have no guardrails."""

import copy
import inspect
import shlex
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

from agents import ApplyPatchTool, CustomTool, LocalShellTool, ShellTool

from sayso_client.adapters.shared import ToolGate, is_for_model, running_tool, text_for_model
from sayso_client.connection import Flow
from sayso_client.encoding import Json, describe, without_none
from sayso_client.errors import SaysoError
from sayso_client.permissions import Permission
from sayso_client.runs import BaseRun

_EDITOR_METHODS = ("create_file", "update_file", "delete_file")


class BuiltInTools:
    """`approved` holds the permissions that the SDK's interruptions spent, by tool name and call id."""

    def __init__(self, run: BaseRun, gate: ToolGate, approved: dict[tuple[str, str], Permission]) -> None:
        self.run, self.gate, self.approved = run, gate, approved
        self._swallowed: SaysoError | None = None

    def gated(self, tool: Any) -> Any:
        """A copy that asks just before it acts."""
        gated = copy.copy(tool)
        if isinstance(tool, ShellTool) and tool.executor:
            gated.executor = partial(self._shell, tool, _take_policy(gated))
        elif isinstance(tool, ApplyPatchTool):
            patch = partial(self._patch, tool, _take_policy(gated))
            gated.editor = SimpleNamespace(**{name: partial(patch, name) for name in _EDITOR_METHODS})
        elif isinstance(tool, LocalShellTool):
            gated.executor = partial(self._local_shell, tool)
        elif isinstance(tool, CustomTool):
            gated.on_invoke_tool = partial(self._custom, tool)
        elif tool.name in self.gate.names:
            raise SaysoError(f"gate names '{tool.name}', but Sayso cannot stop a hosted or computer tool.")
        else:
            return tool
        return gated

    def raise_swallowed_error(self) -> None:
        """The SDK shows a shell's or an editor's exception to the model, even an abort or an outage."""
        if self._swallowed:
            raise self._swallowed

    async def _shell(self, tool: Any, policy: Any, request: Any) -> Any:
        call = request.data
        is_marked = await _verdict(policy, request.ctx_wrapper, call.action, call.call_id)
        # Joined into one script, a quote that one command leaves open would hide the next from the rules.
        parts = [{"command": command} for command in call.action.commands or [""]]
        return await self._perform(tool.name, parts, call.call_id, partial(tool.executor, request), is_marked)

    async def _patch(self, tool: Any, policy: Any, method: str, operation: Any) -> Any:
        is_marked = await _verdict(policy, operation.ctx_wrapper, operation, operation.call_id)
        arguments = without_none(
            type=operation.type, path=operation.path, move_to=operation.move_to, diff=operation.diff
        )
        act = partial(getattr(tool.editor, method), operation)
        return await self._perform(tool.name, [arguments], operation.call_id, act, is_marked)

    async def _local_shell(self, tool: Any, request: Any) -> Any:
        action = request.data.action
        arguments = without_none(
            command=shlex.join(action.command),
            env=action.env or None,
            user=action.user,
            working_directory=action.working_directory,
        )
        try:
            act = partial(tool.executor, request)
            return await self._perform(tool.name, [arguments], request.data.call_id, act)
        except SaysoError as error:
            return text_for_model(error)

    async def _custom(self, tool: Any, context: Any, text: str) -> Any:
        act = partial(tool.on_invoke_tool, context, text)
        try:
            if permission := self.approved.pop((tool.name, context.tool_call_id), None):
                return await _reporting([permission], act)
            return await self._perform(tool.name, [{"input": text}], context.tool_call_id, act)
        except SaysoError as error:
            return text_for_model(error)

    async def _perform(
        self, name: str, parts: list[Json], call_id: str, act: Callable[[], Any], is_marked: bool = False
    ) -> Any:
        """Act only if every part of the call is allowed."""
        ask = partial(self.gate.permission, self.run, name, is_marked=is_marked, editable=False)
        permissions = [ask(part, call_id=None if index else call_id) for index, part in enumerate(parts)]
        try:
            await self.run.connection.aperform(_starting_all(permissions))
        except SaysoError as error:
            if not is_for_model(error):
                self._swallowed = error
            raise
        return await _reporting(permissions, act)


def _starting_all(permissions: list[Permission]) -> Flow[None]:
    try:
        for permission in permissions:
            yield from permission.opening()
        # Nobody should spend time on one command if a rule has denied another.
        for permission in sorted(permissions, key=_is_pending):
            yield from permission.deciding()
        for permission in permissions:
            yield from permission.starting()
    except SaysoError as error:
        for permission in permissions:
            if not permission.block.has_ended:
                yield from permission.withdrawing("Another command of the same call was refused.")
                permission.block.refuse(error)
        raise


def _is_pending(permission: Permission) -> bool:
    return permission.request is not None and permission.request.outcome == "pending"


async def _reporting(permissions: list[Permission], act: Callable[[], Any]) -> Any:
    try:
        with running_tool(permissions[0]):
            result = await _awaited(act())
    except Exception as error:
        for permission in permissions:
            permission.result(describe(error), is_error=True)
        raise
    shown = asdict(result) if is_dataclass(result) and not isinstance(result, type) else result
    for permission in permissions:
        permission.result(shown, is_error=getattr(result, "status", None) == "failed")
    return result


def _take_policy(tool: Any) -> Any:
    """Take over `needs_approval`, unless the caller's own `on_approval` answers it."""
    if tool.on_approval:
        return False
    policy, tool.needs_approval = tool.needs_approval, False
    return policy


async def _verdict(policy: Any, *arguments: Any) -> bool:
    return bool(await _awaited(policy(*arguments)) if callable(policy) else policy)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
