"""Rules, groups and answers, made through the actions."""

from reviews.actions.answers import answer
from reviews.actions.rules import RuleDraft, create_rule
from reviews.models.groups import Group
from runs.models import Via
from runs.protocol.answers import Answer


def add_rule(admin, effect, *when, tool="refund", **fields):
    """Each of `when` is `(path, op, value)`."""
    conditions = [{"path": path, "op": op, "value": value} for path, op, value in when]
    return create_rule(RuleDraft(tool=tool, effect=effect, when=conditions, **fields), by=admin.caller)


def add_group(name, *members):
    group = Group.objects.create(project=members[0].project, name=name)
    group.members.set(member.user for member in members)
    return group


def say(member, request, decision="approve", via=Via.PERSON, **fields):
    return answer(request, Answer(decision=decision, **fields), by=member.caller, via=via)


def refund(amount):
    return {"order_id": "A-1042", "amount": amount}
