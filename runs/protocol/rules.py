"""Deciding a tool call from a project's rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from runs.protocol import conditions, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

ALLOW, ASK, DENY = "allow", "ask", "deny"


@dataclass(frozen=True)
class Demands:
    """The requirements for an approval. Each approver must be in every one of `groups`."""

    approvals: int = 1
    groups: tuple[str, ...] = ()
    bar_starter: bool = False

    def __or__(self, other: "Demands") -> "Demands":
        return Demands(
            max(self.approvals, other.approvals),
            tuple(sorted({*self.groups, *other.groups})),
            self.bar_starter or other.bar_starter,
        )


@dataclass(frozen=True)
class Terms:
    """A rule, without its storage."""

    effect: str
    tool: str = "*"
    agent: str = "*"
    when: list[Json] = field(default_factory=list)
    demands: Demands = Demands()
    expires_in: float | None = None
    spot_check: float = 0
    id: int | None = None
    token: str = ""


@dataclass(frozen=True)
class Call:
    """`token` is the name of the agent token that started the run. It is empty if a person did."""

    tool: str
    arguments: Json
    agent: str
    delegated_by: tuple[str, ...] = ()
    token: str = ""


@dataclass(frozen=True)
class Verdict:
    """`effect` is empty if no rule matched. `unjudged` names the arguments that `rule` could not judge."""

    effect: str = ""
    rule: Terms | None = None
    unjudged: tuple[str, ...] = ()
    demands: Demands = Demands()
    expires_in: float | None = None
    spot_check: float = 0


def matches(rule: Terms, call: Call) -> bool | None:
    """None if nothing rules the call out, but a condition cannot be judged."""
    # A deny or ask rule also covers an agent's sub-agents. An allow rule covers only that agent.
    agents = (call.agent,) if rule.effect == ALLOW else (call.agent, *call.delegated_by)
    if not fnmatchcase(call.tool, rule.tool) or not any(fnmatchcase(name, rule.agent) for name in agents):
        return False
    if rule.token and not (call.token and fnmatchcase(call.token, rule.token)):
        return False
    results = _results(rule, call)
    return False if False in results else None if None in results else True


def _results(rule: Terms, call: Call) -> list[bool | None]:
    return [conditions.holds(each, call.arguments, restricts=rule.effect != ALLOW) for each in rule.when]


def literal_glob(name: str) -> str:
    """The glob that matches only `name`, and that `check_name_glob` accepts."""
    return re.sub(r"""[*?\[,|'"`“”‘’]""", r"[\g<0>]", name)


def check_name_glob(pattern: str, field: str) -> None:
    """Refuse a glob on a tool's, an agent's or a token's name that would not match what it seems to."""
    if strict_json.check_name(pattern, field) != pattern.strip():
        raise Invalid("starts or ends with a space, so it would match nothing", field=field)
    if set(re.sub(r"\[[^\]]+\]", "", pattern)) & set(",|"):
        raise Invalid("takes one name or glob, not a list; write a rule for each", field=field)
    if conditions.IN_QUOTES.fullmatch(pattern):
        raise Invalid("is in quotes, so it would match nothing", field=field)


def decide(rules: Iterable[Terms], call: Call) -> Verdict:
    """Deny beats ask, which beats allow. The order of `rules` only breaks ties for the rule to name."""
    results = [(rule, matches(rule, call)) for rule in rules]
    matching = [rule for rule, result in results if result]
    undecided = [rule for rule, result in results if result is None and rule.effect != ALLOW]
    if denying := [rule for rule in matching if rule.effect == DENY]:
        return Verdict(DENY, denying[0])
    if asking := [rule for rule in matching if rule.effect == ASK] + undecided:
        return _ask_verdict(asking, call)
    if matching:
        most_checked = max(matching, key=lambda rule: rule.spot_check)
        return Verdict(ALLOW, most_checked, spot_check=most_checked.spot_check)
    return Verdict()


def _ask_verdict(rules: list[Terms], call: Call) -> Verdict:
    demands = Demands()
    for rule in rules:
        demands |= rule.demands
    # A denial that may apply matters most to the reviewer; after that, the rule that asks for most.
    named = max(
        rules, key=lambda rule: (rule.effect == DENY, rule.demands.approvals, len(rule.demands.groups))
    )
    results = zip(named.when, _results(named, call), strict=True)
    unjudged = [condition["path"] for condition, result in results if result is None]
    deadlines = [rule.expires_in for rule in rules if rule.expires_in is not None]
    return Verdict(ASK, named, tuple(dict.fromkeys(unjudged)), demands, min(deadlines, default=None))
