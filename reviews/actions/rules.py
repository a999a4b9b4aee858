"""Creating, changing and deleting rules, also by approving “for this session” or “always”."""

from typing import Any, Literal
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field, model_validator

from reviews.models.groups import Group
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.actions.rules import lineage
from runs.models import Caller, HitlRequest, Rule, Session
from runs.models.access import ADMINS, ANSWERERS
from runs.protocol import strict_json
from runs.protocol.answers import RequestType
from runs.protocol.conditions import ALL_ARGUMENTS, Op, check_condition, check_together
from runs.protocol.errors import Forbidden, Invalid, NotFound, Refused
from runs.protocol.rules import check_name_glob, literal_glob
from runs.protocol.strict_json import Json

MAX_WAIT_SECONDS = 366 * 86_400
MAX_CONDITIONS = 50
SCREENED_SPOT_CHECK = 0.1
FIELDS_BY_EFFECT = {
    "ask": ("approvals", "approvers", "bar_starter", "expires_in"),
    "allow": ("spot_check", "screened"),
    "deny": ("reason",),
}


class Condition(BaseModel):
    model_config = ConfigDict(extra="forbid")

    path: str = Field(description="An argument, such as `amount` or `items[0].sku`; `$` is all of them.")
    op: Op
    value: Any


class RuleDraft(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    tool: str = Field(description="A glob.")
    agent: str | None = Field(None, description="A glob. By default, every agent.")
    token: str | None = Field(None, description="A glob on the name of the agent token that started the run.")
    when: list[Condition] | None = Field(None, max_length=MAX_CONDITIONS, description="All must hold.")
    effect: Literal["allow", "ask", "deny"]
    name: str | None = None
    session_id: UUID | None = Field(None, description="Limits the rule to one conversation.")
    approvals: int = Field(1, ge=1, le=20, strict=True, description="`ask`: how many people must approve.")
    approvers: str | None = Field(None, description="`ask`: the group that alone may approve.")
    bar_starter: bool = Field(False, strict=True, description="`ask`: the run's starter may not approve.")
    expires_in: float | None = Field(
        None, gt=0, le=MAX_WAIT_SECONDS, strict=True, description="`ask`: seconds."
    )
    spot_check: float = Field(
        0, ge=0, le=1, strict=True, description="`allow`: the share that asks anyway. With `screened`, 0.1."
    )
    screened: bool = Field(False, strict=True, description="`allow`: only once the model calls a call safe.")
    reason: str | None = Field(None, max_length=2000, description="`deny`: what the agent reads.")

    @model_validator(mode="after")
    def _check_screened_rules_by_default(self) -> "RuleDraft":
        if self.screened and self.effect == "allow" and "spot_check" not in self.model_fields_set:
            self.spot_check = SCREENED_SPOT_CHECK
        return self


def build_rule(draft: RuleDraft, by: Caller) -> Rule:
    """The draft as an unsaved rule, or `Invalid` at the field that is wrong."""
    for effect, fields in FIELDS_BY_EFFECT.items():
        for field in fields if effect != draft.effect else ():
            if getattr(draft, field) != RuleDraft.model_fields[field].default:
                raise Invalid(f"goes only with the effect '{effect}'", field=field)
    when = [dict(condition) for condition in draft.when or []]
    rule = Rule(**draft.model_dump(exclude_none=True, exclude={"when"}), when=when, project=by.project)
    for field in ("tool", "agent", "token"):
        if getattr(draft, field) is not None:
            check_name_glob(getattr(draft, field), field)
    if rule.name:
        strict_json.check_name(rule.name, "name")
    for position, condition in enumerate(rule.when):
        check_condition(condition, f"when[{position}]")
    check_together(rule.when)
    if draft.approvers is not None:
        find_group(draft.approvers, by, "approvers")
    if rule.session_id and not Session.objects.filter(project=by.project, id=rule.session_id).exists():
        raise Invalid("there is no such session in this project", field="session_id")
    calls = HitlRequest.objects.filter(project=by.project, tool_name=rule.tool).order_by("-created_at")
    rule.schema = calls.values_list("schema", flat=True).first()
    return rule


def find_group(name: str, by: Caller, field: str) -> Group:
    groups = {group.name: group for group in Group.objects.filter(project=by.project)}
    if name not in groups:
        known = f"these exist: {', '.join(groups)}" if groups else "create one under Settings"
        raise Invalid(f"there is no group named '{name[:200]}'; {known}", field=field)
    return groups[name]


@transaction.atomic
def create_rule(draft: RuleDraft, *, by: Caller) -> Rule:
    by.require(ADMINS, "create a rule")
    return store_rule(build_rule(draft, by), by=by)


def store_rule(rule: Rule, *, by: Caller) -> Rule:
    """Save a new rule. The caller has checked that `by` may create it."""
    rule.created_by_name = by.name
    rule.save()
    _audit_and_announce("rule.created", rule, by, **_audit_detail(rule))
    return rule


@transaction.atomic
def change_rule(rule: Rule, draft: RuleDraft, *, by: Caller) -> Rule:
    by.require(ADMINS, "change a rule")
    return replace_rule(rule, build_rule(draft, by), by=by)


def replace_rule(rule: Rule, new: Rule, *, by: Caller) -> Rule:
    """Save `new` in the place of `rule`. The caller has checked that `by` may, and holds a transaction."""
    old = _lock(rule, by)
    new.pk, new.created_at, new.created_by_name = old.pk, old.created_at, old.created_by_name
    new.schema, new.source = new.schema or old.schema, new.source or old.source
    # Only `resume_rule` ends a suspension, so that applying a file from CI cannot.
    if new.effect == old.effect:
        new.suspended_at, new.suspended_by_request = old.suspended_at, old.suspended_by_request
    new.save()
    _audit_and_announce("rule.changed", new, by, before=_audit_detail(old), after=_audit_detail(new))
    return new


def suspend_rule(rule: Rule, refused: HitlRequest) -> None:
    """Stop a screened rule, because a person refused a call that it allows. Call it in a transaction."""
    active = Rule.objects.filter(pk=rule.pk, suspended_at=None)
    if active.update(suspended_at=timezone.now(), suspended_by_request=refused.pk):
        detail = {"request": refused.hitl_id, "refused_by": refused.resolved_by_name}
        _audit_and_announce("rule.suspended", rule, Caller.system(refused.project), **detail)


@transaction.atomic
def resume_rule(rule: Rule, *, by: Caller) -> Rule:
    by.require(ADMINS, "resume a rule")
    rule = _lock(rule, by)
    if rule.suspended_at:
        rule.suspended_at = rule.suspended_by_request = None
        rule.save(update_fields=["suspended_at", "suspended_by_request"])
        _audit_and_announce("rule.resumed", rule, by)
    return rule


def may_delete(rule: Rule, by: Caller) -> bool:
    """Admins may delete any rule. Reviewers may delete the allow rules of sessions, which they create."""
    return by.is_admin or (by.may_answer and rule.session_id is not None and rule.effect == "allow")


@transaction.atomic
def delete_rule(rule: Rule, *, by: Caller) -> None:
    by.require(ANSWERERS if may_delete(rule, by) else ADMINS, "delete this rule")
    rule = _lock(rule, by)
    _audit_and_announce("rule.deleted", rule, by, **_audit_detail(rule))
    rule.delete()


def _lock(rule: Rule, by: Caller) -> Rule:
    if found := Rule.objects.select_for_update().filter(project=by.project, pk=rule.pk).first():
        return found
    raise NotFound("There is no such rule in this project.")


def _audit_detail(rule: Rule) -> Json:
    names = ("name", "effect", "tool", "agent", "token", *FIELDS_BY_EFFECT[rule.effect])
    facts = {name: getattr(rule, name) for name in names}
    facts |= {"when": rule.masked_when, "session_id": str(rule.session_id or "")}
    return {name: value for name, value in facts.items() if value}


def _audit_and_announce(action: str, rule: Rule, by: Caller, /, **detail: Any) -> None:
    audit(action, rule, by=by, rule_id=rule.pk, **detail)
    announce(by.project.pk, "rules")


def scope_refusal(hitl_request: HitlRequest, scope: str, by: Caller) -> Refused | None:
    """Why this person cannot approve with this scope, if they cannot."""
    if scope == "once":
        return None
    if hitl_request.hitl_type != RequestType.PERMISSION or not hitl_request.tool_name:
        return Invalid("only a tool call can be allowed from now on", field="scope")
    if hitl_request.shows_changes:
        return Invalid("no rule can judge a diff, so changes are approved each time", field="scope")
    if scope == "always" and not by.is_admin:
        return Forbidden("only admins create rules that always hold", field="scope")
    if hitl_request.asked_by_rule:
        return Invalid(f"the rule “{hitl_request.rule_name}” asks about each such call", field="scope")
    return None


def rule_for_scope(hitl_request: HitlRequest, scope: str, *, any_arguments: bool = False) -> Rule:
    """An unsaved rule for this agent, token and tool, and by default for exactly these arguments."""
    literal = hitl_request.arguments or {}
    return Rule(
        project_id=hitl_request.project_id,
        session_id=lineage(hitl_request.invocation)[-1].session_id if scope == "session" else None,
        effect="allow",
        tool=literal_glob(hitl_request.tool_name),
        agent=literal_glob(hitl_request.agent),
        # An external agent states its own name, so only the token tells it from another.
        token=literal_glob(hitl_request.invocation.token_name),
        when=[] if any_arguments else [{"path": ALL_ARGUMENTS, "op": "eq", "value": literal}],
        schema=hitl_request.schema,
    )
