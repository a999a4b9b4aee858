"""What a rule would have done with past requests."""

from collections import Counter
from dataclasses import dataclass, field, replace
from uuid import UUID

from reviews.models.screening import Screening
from reviews.reports.history import PastCall, calls_of, past_calls, project_rule_terms
from runs.models import HitlRequest, Rule
from runs.models.requests import ABOUT_CHANGES, ModelVerdict, Risk
from runs.protocol.rules import ALLOW, ASK, DENY, Terms, decide, matches
from runs.protocol.shell.compound import pieces_of

SHOWN = 8
OUTCOMES = ("denied", "edited", "replied", "cancelled", "approved", "expired", "pending")


@dataclass
class Sample:
    """Some past calls, of which a page shows the first few."""

    calls: list[PastCall] = field(default_factory=list)
    most_shown: int = SHOWN

    def __len__(self) -> int:
        return len(self.calls)

    @property
    def shown(self) -> list[HitlRequest]:
        first = [each.request.pk for each in self.calls[: self.most_shown]]
        whole = HitlRequest.objects.select_related("backtest_case").in_bulk(first)
        return [whole[pk] for pk in first if pk in whole]

    @property
    def more(self) -> int:
        return max(len(self.calls) - self.most_shown, 0)

    @property
    def in_full(self) -> "Sample":
        return Sample(self.calls, len(self.calls))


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
    terms = replace(rule.terms, screened=False, is_suspended=False)
    verdicts = _backtested_verdicts(rule) if rule.screened else {}
    if others is None:
        others = [each for each in project_rule_terms(rule.project) if each.id != rule.pk]
    stronger = {ALLOW: (ASK, DENY), ASK: (DENY,), DENY: ()}[rule.effect]
    requests = calls_of(rule.project, rule.tool)
    if rule.effect == ALLOW:
        requests = requests.exclude(ABOUT_CHANGES)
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
        if match and rule.screened:
            verdict = verdicts.get(past.request.pk)
            match = past.request.risk < Risk.HIGH and (verdict == ModelVerdict.SAFE if verdict else None)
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


def _backtested_verdicts(rule: Rule) -> dict[UUID, str]:
    """By request. Empty unless the current policy and model have been tried on past decisions."""
    screening = Screening.objects.filter(project=rule.project).first()
    if screening is None or not screening.has_current_backtest:
        return {}
    return dict(screening.cases.values_list("request", "verdict"))
