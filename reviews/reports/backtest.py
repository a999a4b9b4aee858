"""What a rule would have done with past requests."""

from collections import Counter
from dataclasses import dataclass, field, replace

from reviews.reports.history import PastCall, calls_of, past_calls, project_rule_terms
from runs.models import HitlRequest, Rule
from runs.protocol.rules import ALLOW, ASK, DENY, Terms, decide, matches
from runs.protocol.shell.compound import pieces_of

SHOWN = 8
OUTCOMES = ("denied", "edited", "replied", "cancelled", "approved", "expired", "pending")


@dataclass
class Sample:
    """Some past calls, of which a page shows the first few."""

    calls: list[PastCall] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.calls)

    @property
    def shown(self) -> list[HitlRequest]:
        first = [each.request.pk for each in self.calls[:SHOWN]]
        whole = HitlRequest.objects.in_bulk(first)
        return [whole[pk] for pk in first if pk in whole]

    @property
    def more(self) -> int:
        return max(len(self.calls) - SHOWN, 0)


@dataclass
class Backtest:
    examined: int = 0
    outcomes: Counter[str] = field(default_factory=Counter)
    overruled: int = 0
    conflicts: Sample = field(default_factory=Sample)
    others: Sample = field(default_factory=Sample)
    unjudged: Sample = field(default_factory=Sample)
    missed: Sample = field(default_factory=Sample)

    @property
    def decided(self) -> int:
        return self.outcomes.total()

    @property
    def tally(self) -> list[tuple[str, int]]:
        return [(outcome, self.outcomes[outcome]) for outcome in OUTCOMES if self.outcomes[outcome]]


def backtest(rule: Rule, others: list[Terms] | None = None) -> Backtest:
    """Apply the rule, with `others` or else the project's other rules, to the latest calls of its tools."""
    terms = rule.terms
    if others is None:
        others = [each for each in project_rule_terms(rule.project) if each.id != rule.pk]
    stronger = {ALLOW: (ASK, DENY), ASK: (DENY,), DENY: ()}[rule.effect]
    requests = calls_of(rule.project, rule.tool)
    if rule.session_id:
        requests = requests.filter(invocation__session=rule.session_id)
    result = Backtest()
    for past in past_calls(requests):
        if not matches(replace(terms, when=[]), past.call):
            continue
        result.examined += 1
        match = matches(terms, past.call)
        if not match and rule.effect == ALLOW and any(map(pieces_of, past.call.arguments.values())):
            # It may allow the one part of a compound command that the other rules do not.
            effects = [decide(rules, past.call).effect for rules in (others, [*others, terms])]
            match = effects == ["", ALLOW] or match
        if match is False:
            if rule.effect != ALLOW and past.was_refused:
                result.missed.calls.append(past)
        elif decide(others, past.call).effect in stronger:
            result.overruled += 1
        elif match is None:
            result.unjudged.calls.append(past)
        else:
            result.outcomes[past.request.outcome] += 1
            disagrees = {DENY: past.was_approved, ALLOW: past.was_refused}.get(rule.effect)
            (result.conflicts if disagrees else result.others).calls.append(past)
    # Refused calls are the most useful for judging a rule, so they come first.
    result.others.calls.sort(key=lambda past: not past.was_refused)
    return result
