"""Finding rules, queues and requests that have too few reviewers. Nothing here writes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from django.contrib.auth.models import User
from django.template.defaultfilters import pluralize

from reviews.actions.quorum import answerers
from reviews.models.groups import Group, Queue
from runs.models import Project, Rule, Status


@dataclass(frozen=True)
class Staff:
    """The ids of the users who may answer in a project: all of them, and those of each group."""

    everyone: frozenset[int]
    groups: dict[str, frozenset[int]]

    @classmethod
    def of(cls, project_id: int) -> "Staff":
        everyone = frozenset(answerers(project_id).values_list("pk", flat=True))
        groups = Group.objects.filter(project_id=project_id).prefetch_related("members")
        return cls(everyone, {each.name: everyone & _ids(each.members.all()) for each in groups})

    def without(self, user: User) -> "Staff":
        return Staff(self.everyone - {user.pk}, {name: ids - {user.pk} for name, ids in self.groups.items()})

    def with_group(self, name: str, members: Iterable[User]) -> "Staff":
        return replace(self, groups=self.groups | {name: _ids(members)})

    def in_all(self, groups: Iterable[str]) -> frozenset[int]:
        return self.everyone.intersection(*(self.groups.get(name, ()) for name in groups))


def find_gaps(project: Project, staff: Staff) -> list[str]:
    """A sentence for each rule, queue or kind of waiting request that this staff cannot serve."""
    rules = list(project.rules.filter(effect="ask").order_by("pk"))
    gaps = [
        f"The rule “{rule}” needs {shortage}."
        for rule in rules
        if (shortage := _shortage(staff, rule.approvals, [rule.approvers] if rule.approvers else []))
    ]
    for queue in project.queues.select_related("group", "escalate_to"):
        gaps += _gaps_of_queue(queue, rules, staff)
    pending = project.requests.filter(status=Status.PENDING)
    kinds = pending.values_list("approvals_needed", "approver_groups").distinct()
    for needed, groups in kinds.order_by("approvals_needed", "approver_groups"):
        if shortage := _shortage(staff, needed, groups):
            gaps.append(f"Waiting requests need {shortage}.")
    return gaps


def new_gaps(project: Project, before: Staff, after: Staff) -> list[str]:
    known = find_gaps(project, before)
    return [gap for gap in find_gaps(project, after) if gap not in known]


def _shortage(staff: Staff, needed: int, groups: list[str]) -> str:
    if (eligible := len(staff.in_all(groups))) >= needed:
        return ""
    source = f" from {' and '.join(f'“{name}”' for name in groups)}" if groups else ""
    who = f"only {eligible} {pluralize(eligible, 'person,people')}" if eligible else "nobody"
    return f"{needed} approval{pluralize(needed)}{source}, and {who} can give one"


def _gaps_of_queue(queue: Queue, rules: list[Rule], staff: Staff) -> list[str]:
    gaps = []
    if queue.group and not staff.in_all([queue.group.name]):
        gaps.append(f"The queue “{queue}” assigns requests to “{queue.group}”, which has no reviewers.")
    if (group := queue.escalate_to) is None:
        return gaps
    if not staff.in_all([group.name]):
        return [*gaps, f"The queue “{queue}” escalates to “{group}”, which has no reviewers."]
    return gaps + [
        f"The queue “{queue}” escalates to “{group}”, where nobody may approve what the rule “{rule}” "
        f"reserves for “{rule.approvers}”. Such requests are not escalated."
        for rule in rules
        if rule.approvers
        and _overlap(queue.tool, rule.tool)
        and _overlap(queue.agent, rule.agent)
        and not staff.in_all([group.name, rule.approvers])
    ]


def _overlap(first: str, second: str) -> bool:
    """Whether one glob covers the other."""
    return fnmatchcase(first, second) or fnmatchcase(second, first)


def _ids(users: Iterable[User]) -> frozenset[int]:
    return frozenset(user.pk for user in users)
