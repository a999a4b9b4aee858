"""The rule that "allow for this session" or "always" creates."""

from runs.actions.rules import lineage
from runs.models import Caller, HitlRequest, Rule
from runs.protocol.conditions import ALL_ARGUMENTS
from runs.protocol.errors import Forbidden, Invalid, Refused
from runs.protocol.rules import literal_glob
from runs.protocol.strict_json import Json


def scope_refusal(hitl_request: HitlRequest, scope: str, by: Caller) -> Refused | None:
    """Why this person cannot approve with this scope, if they cannot."""
    if scope == "once":
        return None
    if hitl_request.hitl_type != "permission" or not hitl_request.tool_name:
        return Invalid("only a tool call can be allowed from now on", field="scope")
    if scope == "always" and not by.is_admin:
        return Forbidden("only admins create rules that always hold", field="scope")
    if hitl_request.asked_by_rule:
        return Invalid(f"the rule “{hitl_request.rule_name}” asks about each such call", field="scope")
    return None


def rule_for_scope(
    hitl_request: HitlRequest, scope: str, arguments: Json | None = None, *, any_arguments: bool = False
) -> Rule:
    """Unsaved, and by default the narrowest: this agent and token, this tool, exactly these arguments."""
    literal = (hitl_request.arguments or {}) if arguments is None else arguments
    return Rule(
        project_id=hitl_request.project_id,
        session_id=lineage(hitl_request.invocation)[-1].session_id if scope == "session" else None,
        effect="allow",
        tool=literal_glob(hitl_request.tool_name),
        agent=literal_glob(hitl_request.agent),
        # An outside agent states its own name, so only the token tells it from another.
        token=literal_glob(hitl_request.invocation.token_name),
        when=[] if any_arguments else [{"path": ALL_ARGUMENTS, "op": "eq", "value": literal}],
        schema=hitl_request.schema,
    )
