"""Making a project's rules match a list, such as a file in git or a preset. Rules are matched by name."""

from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from pydantic import BaseModel, ConfigDict, Field

from reviews.actions import rules
from reviews.actions.rules import RuleDraft
from runs.actions.audit import audit
from runs.models import Caller, Project, Rule
from runs.models.access import ADMINS, ANSWERERS
from runs.models.rules import RuleSource
from runs.protocol import limits, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.secrets import MASK
from runs.protocol.strict_json import Json

MAX_RULES = 1_000
_FIRST_FIELDS = ("name", "effect", "tool")


class RuleSet(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rules: list[RuleDraft] = Field(max_length=MAX_RULES, description="Each needs a `name` of its own.")


@dataclass(frozen=True)
class Change:
    """A new rule has no `old`, and a deleted one has no `new`."""

    name: str
    old: Rule | None
    new: Rule | None


@dataclass
class Plan:
    changes: list[Change] = field(default_factory=list)
    unchanged: dict[str, Rule] = field(default_factory=dict)
    adopted: list[str] = field(default_factory=list)  # Made elsewhere, and from now on the list's own.
    resulting: list[Rule] = field(default_factory=list)  # The project's rules after the changes.


def export_rules(by: Caller) -> list[Json]:
    by.require(ANSWERERS, "read the rules")
    return [fields_of(rule) | {"name": name} for name, rule in _rules_by_name(by.project).items()]


def fields_of(rule: Rule, *, masked: bool = True) -> Json:
    """The fields of `POST /rules` that differ from their defaults."""
    fields = {name: getattr(rule, name) for name in (*_FIRST_FIELDS, *RuleDraft.model_fields)}
    fields |= {"when": rule.masked_when if masked else rule.when, "session_id": str(rule.session_id or "")}
    fields["when"] = [{key: each[key] for key in ("path", "op", "value")} for each in fields["when"]]
    return _set_fields(fields)


def plan_rules(rule_set: RuleSet, source: RuleSource, *, by: Caller) -> Plan:
    """What applying would change, or `Invalid` at the field that is wrong. It writes nothing."""
    by.require(ADMINS, "apply rules")
    stored, plan = _rules_by_name(by.project), Plan()
    seen: set[str] = set()
    for position, draft in enumerate(rule_set.rules):
        try:
            if not (name := draft.name):
                raise Invalid("is required, because rules are matched by name", field="name")
            if name in seen:
                raise Invalid(f"an earlier rule is also named '{name[:200]}'", field="name")
            seen.add(name)
            old = stored.pop(name, None)
            new = _build(draft, old, by)
        except Invalid as error:
            raise Invalid(error.cause, field=f"rules[{position}].{error.field}") from None
        if old and source == RuleSource.PRESET and old.source != source:
            # A preset never takes over a rule from a file or a person.
            if new is not old:
                raise Invalid(
                    f"the preset's rule '{name}' differs from one that you have. Rename or delete yours"
                )
        elif old and old.source != source:
            plan.adopted.append(name)
        if new is old:
            plan.unchanged[name] = new
        else:
            new.source = source
            plan.changes.append(Change(name, old, new))
        plan.resulting.append(new)
    for name, rule in stored.items():
        if rule.source == source:
            plan.changes.append(Change(name, rule, None))
        else:
            plan.resulting.append(rule)
    return plan


@transaction.atomic
def apply_rules(rule_set: RuleSet, source: RuleSource, *, by: Caller) -> Plan:
    # The lock keeps two lists that are applied at once from each creating the same rule.
    Project.objects.select_for_update(no_key=True).get(pk=by.project.pk)
    plan = plan_rules(rule_set, source, by=by)
    for name in plan.adopted:
        if rule := plan.unchanged.get(name):
            Rule.objects.filter(pk=rule.pk).update(name=name, source=source)
            audit("rule.adopted", rule, by=by, rule_id=rule.pk, name=name)
    for change in plan.changes:
        if change.old and change.new:
            rules.replace_rule(change.old, change.new, by=by)
        elif change.new:
            rules.store_rule(change.new, by=by)
        elif change.old:
            rules.delete_rule(change.old, by=by)
    return plan


def _rules_by_name(project: Project) -> dict[str, Rule]:
    """Names need not be unique or set, so each rule gets the one that an export writes.

    Rules that reviewers made for one session are left out.
    """
    found = project.rules.exclude(source="", session__isnull=False).order_by("pk")
    # A list's own rules come first, so that a later rule of the same name cannot displace one.
    ordered = sorted(found, key=lambda rule: (rule.source != RuleSource.FILE, not rule.source, not rule.name))
    taken = {rule.name for rule in ordered}
    named: dict[str, Rule] = {}
    for rule in ordered:
        name, copy = str(rule), 1
        while name in named or (copy > 1 and name in taken):
            copy += 1
            name = f"{str(rule)[: limits.NAME_LENGTH - 10]} ({copy})"
        named[name] = rule
    return dict(sorted(named.items(), key=lambda pair: pair[1].pk))


def _build(draft: RuleDraft, old: Rule | None, by: Caller) -> Rule:
    """`old` itself, if the draft says the same."""
    draft = _with_secrets(draft, old)
    if old:
        fields = draft.model_dump(exclude_none=True) | {"session_id": str(draft.session_id or "")}
        # An empty glob is not a default, and `build_rule` refuses it.
        is_same = strict_json.same(_set_fields(fields), fields_of(old, masked=False) | {"name": draft.name})
        if is_same and "" not in (draft.agent, draft.token, draft.approvers):
            return old
    new = rules.build_rule(draft, by)
    new.schema = new.schema or (old and old.schema)
    return new


def _with_secrets(draft: RuleDraft, old: Rule | None) -> RuleDraft:
    """An export masks secret values. Put back those that the stored rule has."""
    stored = list(zip(old.masked_when, old.when, strict=True)) if old and old.tool == draft.tool else []
    when = []
    for position, condition in enumerate(draft.when or []):
        field = f"when[{position}].value"
        strict_json.check_json(condition.value, field)
        if MASK in strict_json.dumps(condition.value):
            pair = next((each for each in stored if strict_json.same(each[0], dict(condition))), None)
            if pair is None:
                raise Invalid(
                    "holds a masked secret that this rule does not have; give the value", field=field
                )
            stored.remove(pair)
            condition = condition.model_copy(update={"value": pair[1]["value"]})
        when.append(condition)
    return draft.model_copy(update={"when": when})


def _set_fields(fields: Json) -> Json:
    def is_default(name: str, value: Any) -> bool:
        if name == "spot_check" and fields["screened"]:
            return False  # Its default is not 0, so it is always written.
        default = "*" if name == "agent" else RuleDraft.model_fields[name].default
        return name not in _FIRST_FIELDS and value in (default, "", [])

    return {name: value for name, value in fields.items() if not is_default(name, value)}
