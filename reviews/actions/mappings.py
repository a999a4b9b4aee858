"""Mapping a provider's groups to roles and review groups.

A sign-in applies the mappings in full. A change to a mapping takes rights away at once, by the groups of each
person's last sign-in, but gives none: those groups may be out of date.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q

from reviews.actions.groups import set_group
from reviews.actions.quorum import answerers
from reviews.models.groups import Group
from reviews.models.sign_on import GroupMapping, MappedGroupMember
from runs.actions import members
from runs.actions.audit import audit
from runs.models import Caller, Membership, Project, Role
from runs.models.access import ADMINS, ANSWERERS, is_linked
from runs.protocol import strict_json
from runs.protocol.conditions import IN_QUOTES
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.protocol.strict_json import Json

ACTOR = "sign-on"
_RANKS = [None, Role.ANNOTATOR, Role.REVIEWER, Role.ADMIN]


@dataclass(frozen=True)
class Grant:
    """What one or several mappings give in a project."""

    role: str | None
    review_groups: frozenset[Group]


@dataclass(frozen=True)
class Loss:
    """What a member would be left with: a role, or None, and which review groups they would leave."""

    membership: Membership
    role: str | None
    review_groups: frozenset[Group]


def _rank(role: str | None) -> int:
    return _RANKS.index((role and Role(role)) or None)


def grants_of(project: Project) -> dict[str, Grant]:
    mappings = project.group_mappings.prefetch_related("review_groups")
    return {each.provider_group: Grant(each.role, frozenset(each.review_groups.all())) for each in mappings}


def _combine(grants: dict[str, Grant], provider_groups: Iterable[str]) -> Grant:
    """The highest role, and all the review groups."""
    given = [grants[name] for name in provider_groups if name in grants]
    role = max((each.role for each in given), key=_rank, default=None)
    return Grant(role, frozenset(group for each in given for group in each.review_groups))


def gives_access(provider_groups: Iterable[str]) -> bool:
    return not set(GroupMapping.objects.values_list("provider_group", flat=True)).isdisjoint(provider_groups)


def apply_mappings(user: User, provider_groups: list[str]) -> None:
    """Give and take roles and review groups in every project. Hold `lock_access`."""
    concerned = Q(pk__in=GroupMapping.objects.values("project")) | Q(
        pk__in=user.memberships.values("project")
    )
    for project in Project.objects.filter(concerned).order_by("pk").select_for_update(no_key=True):
        grant, by = _combine(grants_of(project), provider_groups), Caller.system(project, ACTOR)
        membership = project.memberships.filter(user=user).first()
        if membership is None or membership.is_mapped:
            members.set_mapped_role(user, grant.role, by=by)
        may_answer = answerers(project.pk).filter(pk=user.pk).exists()
        wanted = grant.review_groups if may_answer else frozenset()
        _leave(user, _mapped_review_groups(user, project) - wanted, by)
        for group in wanted - set(user.review_groups.all()):
            MappedGroupMember.objects.get_or_create(group=group, user=user)
            set_group(group.name, [*_usernames(group), user.username], by=by)


def _mapped_review_groups(user: User, project: Project) -> frozenset[Group]:
    marks = MappedGroupMember.objects.filter(user=user, group__project=project).select_related("group")
    return frozenset(each.group for each in marks)


def _usernames(group: Group) -> list[str]:
    return list(answerers(group.project_id, [group.name]).values_list("username", flat=True))


def _leave(user: User, groups: frozenset[Group], by: Caller) -> None:
    MappedGroupMember.objects.filter(user=user, group__in=groups).delete()
    for group in groups & set(user.review_groups.all()):
        set_group(group.name, [name for name in _usernames(group) if name != user.username], by=by)


def find_losses(project: Project, grants: dict[str, Grant]) -> list[Loss]:
    """What the project's linked members would lose under these grants."""
    marked: dict[int, set[Group]] = {}
    for mark in MappedGroupMember.objects.filter(group__project=project).select_related("group"):
        marked.setdefault(mark.user_id, set()).add(mark.group)
    losses = []
    linked = project.memberships.filter(user__identity__isnull=False).select_related("user__identity")
    for membership in linked.order_by("user__username"):
        grant = _combine(grants, membership.user.identity.groups)
        role = min(membership.role, grant.role, key=_rank) if membership.is_mapped else membership.role
        left = frozenset(marked.get(membership.user_id, ())) - grant.review_groups
        if role != membership.role or left:
            losses.append(Loss(membership, role, left))
    return losses


def _take_away(by: Caller) -> None:
    for loss in find_losses(by.project, grants_of(by.project)):
        user = loss.membership.user
        if loss.role != loss.membership.role:
            if not user.is_superuser:
                members.check_may_step_down(user, by.project)
            members.set_mapped_role(user, loss.role, by=by)
        _leave(user, loss.review_groups, by)


def _lock_as_admin(by: Caller) -> None:
    by.require(ADMINS, "map the provider's groups")
    members.lock_access()
    Project.objects.select_for_update(no_key=True).get(pk=by.project.pk)


def check_mapping(provider_group: str, grant: Grant, project: Project) -> None:
    strict_json.check_name(provider_group, "provider_group")
    if IN_QUOTES.fullmatch(provider_group):
        raise Invalid("is in quotes, so it would match nobody; leave them out", field="provider_group")
    if grant.role not in Role.values:
        raise Invalid(f"must be one of: {', '.join(Role.values)}", field="role")
    if any(group.project_id != project.pk for group in grant.review_groups):
        raise Invalid("must be groups of this project", field="review_groups")
    if grant.review_groups and grant.role not in ANSWERERS:
        raise Invalid("only reviewers and admins can be in a review group", field="review_groups")


@transaction.atomic
def save_mapping(provider_group: str, grant: Grant, *, by: Caller, must_be_new: bool = False) -> None:
    """Say what a provider's group gives in the caller's project."""
    _lock_as_admin(by)
    check_mapping(provider_group, grant, by.project)
    before = grants_of(by.project).get(provider_group)
    if before and must_be_new:
        raise Invalid("this group is mapped already; change it in the list", field="provider_group")
    mapping, _ = GroupMapping.objects.update_or_create(
        project=by.project, provider_group=provider_group, defaults={"role": str(grant.role)}
    )
    mapping.review_groups.set(grant.review_groups)
    if before is None:
        audit("mapping.created", provider_group, by=by, **_audit_detail(grant))
    elif before != grant:
        audit(
            "mapping.changed", provider_group, by=by, before=_audit_detail(before), after=_audit_detail(grant)
        )
        _take_away(by)


@transaction.atomic
def delete_mapping(provider_group: str, *, by: Caller) -> None:
    _lock_as_admin(by)
    if (before := grants_of(by.project).get(provider_group)) is None:
        raise NotFound("This mapping has been deleted already.")
    by.project.group_mappings.filter(provider_group=provider_group).delete()
    audit("mapping.deleted", provider_group, by=by, **_audit_detail(before))
    _take_away(by)


def role_if_mapped(membership: Membership) -> str | None:
    """The role that `hand_to_mappings` would leave the member with."""
    if not is_linked(membership.user):
        raise Conflict(f"{membership.user} has not linked their account, so no groups are known.")
    grant = _combine(grants_of(membership.project), membership.user.identity.groups)
    return min(membership.role, grant.role, key=_rank)


@transaction.atomic
def hand_to_mappings(membership: Membership, *, by: Caller) -> None:
    """Let the provider's groups decide a role that was given by hand, and the mapped review groups."""
    _lock_as_admin(by)
    role_if_mapped(membership)
    if by.project.memberships.filter(pk=membership.pk, is_mapped=False).update(is_mapped=True):
        mapped = {group for grant in grants_of(by.project).values() for group in grant.review_groups}
        for group in mapped & set(membership.user.review_groups.all()):
            MappedGroupMember.objects.get_or_create(group=group, user=membership.user)
        audit("member.follows_groups", membership.user.username, by=by)
        _take_away(by)


def _audit_detail(grant: Grant) -> Json:
    return {"role": grant.role, "review_groups": sorted(group.name for group in grant.review_groups)}
