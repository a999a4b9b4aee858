"""Rules, and the groups that they name."""

from datetime import datetime
from typing import Literal
from uuid import UUID

from ninja import Query, Router, Schema, Status
from pydantic import BaseModel, ConfigDict

from reviews.actions import groups, rules
from reviews.actions.rule_sets import RuleSet, apply_rules, plan_rules
from reviews.actions.rules import Condition, RuleDraft
from reviews.models.groups import Group
from reviews.reports.rule_changes import report_changes
from runs.api.base import ApiRequest, Page, Paging, paginate
from runs.api.idempotency import checks_first
from runs.models import Caller, Rule
from runs.models.access import ADMINS, ANSWERERS
from runs.models.rules import RuleSource
from runs.protocol.errors import Invalid, NotFound
from runs.protocol.strict_json import Json

router = Router(tags=["Rules"])


class RuleOut(Schema):
    id: int
    name: str
    tool: str
    agent: str
    token: str | None
    when: list[Condition]
    effect: str
    session_id: UUID | None
    approvals: int
    approvers: str | None
    bar_starter: bool
    expires_in: float | None
    spot_check: float
    screened: bool
    suspended_at: datetime | None
    reason: str | None
    created_by: str
    created_at: datetime


class BacktestOut(Schema):
    examined: int
    decided: int
    outcomes: dict[str, int]
    overruled: int
    unjudged: int
    missed: int
    conflicts: int
    conflicting_requests: list[str]


class RuleChangeOut(Schema):
    action: Literal["create", "update", "delete"]
    name: str
    sentence: str
    before: Json | None
    after: Json | None
    backtest: BacktestOut


class AppliedRulesOut(Schema):
    dry_run: bool
    changes: list[RuleChangeOut]
    unchanged: list[str]
    adopted: list[str]


class GroupMembers(BaseModel):
    model_config = ConfigDict(extra="forbid")

    members: list[str]


class GroupOut(Schema):
    name: str
    members: list[str]


@router.post("/rules", response={201: RuleOut}, summary="Create a rule")
def create_rule(request: ApiRequest, body: RuleDraft) -> Status[Json]:
    """For admins. It applies to calls and edits from now on, not to requests that already wait."""
    return Status(201, _show_rule(rules.create_rule(body, by=request.auth)))


@router.put("/rules", response=AppliedRulesOut, summary="Apply a list of rules")
@checks_first
def put_rules(request: ApiRequest, body: RuleSet, dry_run: bool = False) -> Json:
    """For admins. Rules are matched by `name`. One that left the list is deleted, and others are left alone.

    With `dry_run`, the reply is the same and nothing is saved.
    """
    for name in request.GET.keys() - {"dry_run"}:  # A misspelt dry run must not apply the rules.
        raise Invalid("is not a parameter; the only one is dry_run", field=name[:100])
    plan = (plan_rules if dry_run else apply_rules)(body, RuleSource.FILE, by=request.auth)
    return report_changes(plan) | {"dry_run": dry_run}


@router.get("/rules", response=Page[RuleOut], summary="List rules")
def list_rules(request: ApiRequest, paging: Query[Paging]) -> Json:
    """For admins and reviewers. Oldest first. Values compared to secret arguments are masked."""
    request.auth.require(ANSWERERS, "read the rules")
    return paginate(request.auth.project.rules.all(), paging, ("id",), lambda page: [*map(_show_rule, page)])


@router.get("/rules/{rule_id}", response=RuleOut, summary="Read a rule")
def get_rule(request: ApiRequest, rule_id: int) -> Json:
    """For admins and reviewers."""
    return _show_rule(_find_rule(request.auth, rule_id))


@router.delete("/rules/{rule_id}", response={204: None}, summary="Delete a rule")
def delete_rule(request: ApiRequest, rule_id: int) -> Status[None]:
    """For admins. A reviewer may delete a session's allow rule."""
    rules.delete_rule(_find_rule(request.auth, rule_id), by=request.auth)
    return Status(204, None)


@router.post("/rules/{rule_id}/resume", response=RuleOut, summary="Resume a suspended rule")
def resume_rule(request: ApiRequest, rule_id: int) -> Json:
    """For admins. A screened rule is suspended when a person refuses a call that it allows."""
    return _show_rule(rules.resume_rule(_find_rule(request.auth, rule_id), by=request.auth))


@router.get("/groups", response=Page[GroupOut], summary="List groups")
def list_groups(request: ApiRequest, paging: Query[Paging]) -> Json:
    """For admins and reviewers."""
    request.auth.require(ANSWERERS, "read the groups")
    found = request.auth.project.groups.prefetch_related("members")
    return paginate(found, paging, ("id",), lambda page: [*map(_show_group, page)])


@router.put("/groups/{name}", response=GroupOut, summary="Create a group, or set its members")
def put_group(request: ApiRequest, name: str, body: GroupMembers) -> Json:
    """For admins. `members` are the user names of reviewers or admins."""
    return _show_group(groups.set_group(name, body.members, by=request.auth))


@router.delete("/groups/{name}", response={204: None}, summary="Delete a group")
def delete_group(request: ApiRequest, name: str) -> Status[None]:
    """For admins. A group that a rule, a queue or a waiting request names gives 409."""
    request.auth.require(ADMINS, "manage groups")
    if (group := request.auth.project.groups.filter(name=name).first()) is None:
        raise NotFound("There is no such group in this project.")
    groups.delete_group(group, by=request.auth)
    return Status(204, None)


def _find_rule(caller: Caller, rule_id: int) -> Rule:
    caller.require(ANSWERERS, "read or change the rules")
    if rule := caller.project.rules.filter(pk=rule_id).first():
        return rule
    raise NotFound("There is no such rule in this project.")


def _show_rule(rule: Rule) -> Json:
    return vars(rule) | {
        "name": str(rule),
        "token": rule.token or None,
        "when": rule.masked_when,
        "approvers": rule.approvers or None,
        "reason": rule.reason or None,
        "created_by": rule.created_by_name,
    }


def _show_group(group: Group) -> Json:
    return {"name": group.name, "members": sorted(member.username for member in group.members.all())}
