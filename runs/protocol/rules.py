"""Deciding a tool call from a project's rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from runs.protocol import conditions, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.shell.compound import Piece, pieces_of
from runs.protocol.strict_json import Json

ALLOW, ASK, DENY = "allow", "ask", "deny"
COMMAND_ARGUMENTS = ("command", "cmd")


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
    screened: bool = False
    is_suspended: bool = False


@dataclass(frozen=True)
class Call:
    """`token` is the name of the agent token that started the run. It is empty if a person did.

    `cwd` is the folder in which the agent says that it works, if it does. `is_safe` is set once the
    screening model has said so.
    """

    tool: str
    arguments: Json
    agent: str
    delegated_by: tuple[str, ...] = ()
    token: str = ""
    cwd: str = ""
    is_safe: bool = False


def working_folder(data: Json | None) -> str:
    """The `cwd` in a request's `data`, which may hold anything."""
    cwd = (data or {}).get("cwd")
    return cwd if isinstance(cwd, str) and cwd.startswith("/") else ""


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
    """None if nothing rules the call out, but a condition cannot be judged.

    An allow rule must match every part of a compound command, and a deny or ask rule any part.
    """
    if not _covers(rule, call):
        return False
    whole = _all_hold(rule, call)
    if whole or not (compound := _compound_arguments(rule, call)):
        return whole
    if rule.effect == ALLOW:
        return True if _allowing_each_part([rule], call) else whole
    results = [_restricts_a_part(rule, call, path, whole) for path in compound]
    return True if True in results else None if None in results else False


def _covers(rule: Terms, call: Call) -> bool:
    if rule.effect == ALLOW and (rule.is_suspended or (rule.screened and not call.is_safe)):
        return False
    # A deny or ask rule also covers an agent's sub-agents. An allow rule covers only that agent.
    agents = (call.agent,) if rule.effect == ALLOW else (call.agent, *call.delegated_by)
    if not fnmatchcase(call.tool, rule.tool) or not any(fnmatchcase(name, rule.agent) for name in agents):
        return False
    return not rule.token or bool(call.token and fnmatchcase(call.token, rule.token))


def _all_hold(rule: Terms, call: Call, path: str = "", piece: Piece | None = None) -> bool | None:
    results = _results(rule, call, path, piece)
    return False if False in results else None if None in results else True


def _results(rule: Terms, call: Call, path: str = "", piece: Piece | None = None) -> list[bool | None]:
    """With a `piece`, the conditions on `path` judge only that part of the command there."""
    restricts = rule.effect != ALLOW
    return [
        conditions.holds(
            each,
            call.arguments,
            restricts=restricts,
            cwd=call.cwd,
            piece=piece if each["path"] == path else None,
        )
        for each in rule.when
    ]


def _compound_arguments(rule: Terms, call: Call) -> list[str]:
    """The paths at which the rule expects a command, and the call has a compound one."""
    paths = dict.fromkeys(each["path"] for each in rule.when if _is_about_command(each))
    return [path for path in paths if _pieces(call, path)]


def _is_about_command(condition: Json) -> bool:
    op = condition["op"]
    if op == "glob" and all(re.match(r"[a-z][\w.-]* ", each) for each in conditions.values_of(condition)):
        return True
    is_named = op in ("eq", "in", "glob") and condition["path"] in COMMAND_ARGUMENTS
    return is_named or op in ("command_prefix", *conditions.ON_ACCESS)


def _pieces(call: Call, path: str) -> tuple[Piece, ...]:
    return pieces_of(conditions.value_at(call.arguments, path))


def _restricts_a_part(rule: Terms, call: Call, path: str, whole: bool | None) -> bool | None:
    pieces = _pieces(call, path)
    results = [_all_hold(rule, call, path, piece) for piece in pieces]
    if True in results or None in results:
        return True if True in results else None
    if whole is False:
        return False
    # A glob such as `*curl*sh*` may span several parts.
    text = conditions.value_at(call.arguments, path).casefold()
    globs = [each for each in rule.when if each["path"] == path and each["op"] == "glob"]
    if any(fnmatchcase(text, glob.casefold()) for each in globs for glob in conditions.values_of(each)):
        return None
    for piece in pieces:
        if piece.widest is None:
            return None
        widest = replace(piece, text=piece.widest)
        if widest != piece and _all_hold(rule, call, path, widest) is not False:
            return None
    return False


def _allowing_each_part(rules: list[Terms], call: Call) -> list[Terms]:
    """The allow rules that match a part of a compound command, if together they match all of its parts."""
    by_path: dict[str, list[Terms]] = {}
    for rule in rules:
        for path in _compound_arguments(rule, call) if rule.effect == ALLOW and _covers(rule, call) else ():
            by_path.setdefault(path, []).append(rule)
    for path, candidates in by_path.items():
        pieces = _pieces(call, path)
        allowing = [[rule for rule in candidates if _all_hold(rule, call, path, piece)] for piece in pieces]
        if all(allowing):
            return [rule for group in allowing for rule in group]
    return []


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
    if matching := matching or _allowing_each_part([rule for rule, _ in results], call):
        named = max(matching, key=lambda rule: (rule.screened, rule.spot_check))
        return Verdict(ALLOW, named, spot_check=max(rule.spot_check for rule in matching))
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
    if matches(named, call):  # It could not judge a compound command as a whole, but matched a part.
        unjudged = []
    deadlines = [rule.expires_in for rule in rules if rule.expires_in is not None]
    return Verdict(ASK, named, tuple(dict.fromkeys(unjudged)), demands, min(deadlines, default=None))
