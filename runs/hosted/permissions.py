"""A new call is checked, then put before the rules and people. Nobody is asked about one that cannot run."""

from collections.abc import Mapping
from contextlib import suppress

from runs.actions.events import show
from runs.actions.requests import UNKNOWN_OUTCOME, gate_call, is_restored, open_request
from runs.agent.arguments import parse_arguments, with_defaults
from runs.agent.tools import Tool
from runs.hosted import registry, tool_calls
from runs.hosted.prompts import ProviderFailed, fill, tools_of_open_turn
from runs.hosted.tool_calls import Outcome
from runs.hosted.validation import Validations
from runs.models import Driver, HitlRequest
from runs.models.calls import Stage, ToolCall
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.secrets import mask
from runs.protocol.strict_json import Json


def admit(call: ToolCall, tools: Mapping[str, Tool], validations: Validations) -> None:
    """On a locked run."""
    tool = tools.get(call.name)
    if tool is None:
        known = ", ".join(tools) or "none"
        tool_calls.finish(
            call, Outcome(f"There is no tool named '{call.name}'. The tools are: {known}.", "failed")
        )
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
        call, "permission", data, arguments=call.arguments, schema=tool.schema, editable=tool.kind != "client"
    )
    may_repeat = is_restored(call.invocation) and not tool.idempotent and tool.kind != "delegate"
    hitl_request = gate_call(call.invocation, question, gated=tool.requires_permission or may_repeat)
    call.permission = call.waiting_on = hitl_request
    if hitl_request and hitl_request.hitl_type == UNKNOWN_OUTCOME:
        call.starts = 1
        tool_calls.move(call, Stage.UNKNOWN, status="unknown", **block)
        return
    tool_calls.move(
        call, Stage.READY, status="waiting" if hitl_request and hitl_request.is_pending else "ready", **block
    )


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
    """A JSON Schema leaves out a tool's own validators. If the tool cannot be found now, its start checks."""
    run = hitl_request.invocation
    if run.driver != Driver.HOSTED or hitl_request.hitl_type != "permission":
        return None
    with suppress(ProviderFailed):
        agent = registry.find(run.agent)
        if agent and (tool := tools_of_open_turn(agent, run).get(hitl_request.tool_name)):
            tool.parameters.bind(arguments)
            # What the edit leaves out runs with its default, which the rules and other approvers must see.
            return with_defaults(arguments, tool.parameters.coerce(arguments))
    return None
