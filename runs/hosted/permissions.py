"""Validates a new call, applies the rules and asks for permission. Invalid calls reach no reviewer."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from runs.actions.events import show
from runs.actions.requests import gate_call, is_restored, open_request
from runs.agent.arguments import parse_arguments, with_defaults
from runs.agent.tools import Tool
from runs.hosted import registry, tool_calls
from runs.hosted.prompts import ProviderFailed, fill, tools_of_open_turn
from runs.hosted.tool_calls import Outcome
from runs.hosted.workspace.proposals import ask_about, propose
from runs.hosted.workspace.tools import APPLY, WorkspaceTool
from runs.models import Driver, HitlRequest
from runs.models.calls import Stage, ToolCall
from runs.protocol.answers import RequestType
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.secrets import mask
from runs.protocol.strict_json import Json

T = TypeVar("T")


class NotValidatedYet(Exception):
    """Leave the call unchanged. The validator's result will be ready in the next transaction."""


class Validations:
    """A tool's validators are user code, so they run between a turn's transactions, never inside one."""

    def __init__(self) -> None:
        self.queued: dict[Hashable, Callable[[], Any]] = {}
        self._results: dict[Hashable, Any] = {}

    def result(self, key: Hashable, validate: Callable[[], T]) -> T:
        """Return or raise the result of `validate`. The first time, queue it and raise `NotValidatedYet`."""
        if key not in self._results:
            self.queued[key] = validate
            raise NotValidatedYet
        if isinstance(result := self._results[key], Invalid):
            raise result
        return result  # type: ignore[no-any-return]

    def forget(self, key: Hashable) -> None:
        del self._results[key]

    def run_queued(self) -> None:
        queued, self.queued = self.queued, {}
        for key, validate in queued.items():
            try:
                self._results[key] = validate()
            except Invalid as error:
                self._results[key] = error


def admit(call: ToolCall, tools: Mapping[str, Tool], validations: Validations) -> None:
    """Move a new call to its next stage, opening a request if it needs one. Hold the run's lock."""
    tool = tools.get(call.name)
    if tool is None:
        text = f"There is no tool named '{call.name}'. The tools are: {', '.join(tools) or 'none'}."
        tool_calls.finish(call, Outcome(text, "failed"))
        return
    try:
        written, purpose = read_call(call, tool)
        call.arguments = validations.result(call.id, lambda: tool.parameters.coerce(written))
    except Invalid as error:
        _show_as_written(call, tool)
        tool_calls.finish(call, Outcome(f"Invalid arguments, so the tool did not run. {error}", "failed"))
        return
    shown = mask(call.arguments, tool.schema)
    block = {"name": call.name, "arguments": shown} | ({"purpose": purpose} if purpose else {})
    if tool.kind == "question":
        question = tool_calls.question_about(call, tool.name, tool.function(**call.arguments))
        call.waiting_on = open_request(call.invocation, question)
        tool_calls.move(call, Stage.ASKING, status="waiting", **block)
        return
    data = {
        "message": tool.permission_message and fill(tool.permission_message, shown),
        "risk_level": tool.risk,
        "purpose": purpose,
    }
    question = tool_calls.question_about(
        call,
        RequestType.PERMISSION,
        data,
        arguments=call.arguments,
        schema=tool.schema,
        editable=tool.kind != "client",
    )
    if isinstance(tool, WorkspaceTool) and tool.name == APPLY:
        prepare = partial(propose, call.invocation, tool.workspace.folder, call.arguments["leave_out"])
        try:
            question = ask_about(call, validations.result((call.id, APPLY), prepare), question)
        except Invalid as error:
            show(call.invocation, BlockEvent(call.block_id, "patch", block))
            tool_calls.finish(call, Outcome(str(error), "failed"))
            return
    may_repeat = is_restored(call.invocation) and not tool.idempotent and tool.kind != "delegate"
    hitl_request = gate_call(call.invocation, question, gated=tool.requires_permission or may_repeat)
    call.permission = call.waiting_on = hitl_request
    if hitl_request and hitl_request.hitl_type == RequestType.TOOL_OUTCOME:
        call.starts = 1
        tool_calls.move(call, Stage.UNKNOWN, status="unknown", **block)
        return
    is_waiting = hitl_request and hitl_request.is_pending
    tool_calls.move(call, Stage.READY, status="waiting" if is_waiting else "ready", **block)


def read_call(call: ToolCall, tool: Tool) -> tuple[Json, str | None]:
    """The arguments as the model wrote them, and its purpose."""
    written = parse_arguments(call.written_arguments)
    if not tool.require_purpose:
        return written, None
    purpose = written.pop("purpose", None) if tool.adds_purpose else written.get("purpose")
    if not isinstance(purpose, str) or not purpose.strip():
        raise Invalid("is required: say in one line why this call is needed", field="arguments.purpose")
    return written, " ".join(purpose.split())


def _show_as_written(call: ToolCall, tool: Tool) -> None:
    shown = "" if tool.takes_secrets else call.written_arguments
    with suppress(Invalid):
        shown = mask(parse_arguments(call.written_arguments), tool.schema)
    show(call.invocation, BlockEvent(call.block_id, "patch", {"arguments": shown}))


def check_tool_edit(hitl_request: HitlRequest, arguments: Json) -> Json | None:
    """Run the validators, which a JSON Schema omits. A missing tool is checked at its start."""
    run = hitl_request.invocation
    if run.driver != Driver.HOSTED or hitl_request.hitl_type != RequestType.PERMISSION:
        return None
    with suppress(ProviderFailed):
        agent = registry.find(run.agent)
        if agent and (tool := tools_of_open_turn(agent, run).get(hitl_request.tool_name)):
            tool.parameters.bind(arguments)
            # What the edit leaves out runs with its default, which the rules and other approvers must see.
            return with_defaults(arguments, tool.parameters.coerce(arguments))
    return None
