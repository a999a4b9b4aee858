"""What applying a list of rules changes, with a backtest of each change."""

from collections.abc import Iterator

from reviews.actions.rule_sets import Change, Plan, fields_of
from reviews.reports.backtest import SHOWN, backtest
from runs.protocol import strict_json
from runs.protocol.strict_json import Json

_VERBS = {"allow": "allows", "ask": "asks about", "deny": "denies"}


def report_changes(plan: Plan) -> Json:
    return {
        "changes": [_report(change, plan) for change in plan.changes],
        "unchanged": list(plan.unchanged),
        "adopted": plan.adopted,
    }


def _report(change: Change, plan: Plan) -> Json:
    """A rule is tried beside the rules that will be in force. For a deleted rule, that shows what is lost."""
    rule = change.new or change.old
    assert rule
    test = backtest(rule, [each.terms for each in plan.resulting if each is not rule and not each.session_id])
    return {
        "action": "delete" if change.new is None else "update" if change.old else "create",
        "name": change.name,
        "sentence": rule.sentence,
        "before": change.old and fields_of(change.old) | {"name": change.name},
        "after": change.new and fields_of(change.new),
        "backtest": {
            "examined": test.examined,
            "decided": test.decided,
            "outcomes": dict(test.tally),
            "overruled": test.overruled,
            "unjudged": len(test.unjudged),
            "missed": len(test.missed),
            "conflicts": len(test.conflicts),
            "conflicting_requests": [past.request.hitl_id for past in test.conflicts.calls[:SHOWN]],
        },
    }


def describe_changes(report: Json, *, dry_run: bool) -> Iterator[str]:
    """The report as lines for a terminal."""
    for change in report["changes"]:
        yield f"{change['action']} {strict_json.dumps(change['name'])}"
        before, after = change["before"] or {}, change["after"] or {}
        for name in before | after:
            old, new = (
                strict_json.dumps(each[name]) if name in each else "the default" for each in (before, after)
            )
            if name != "name" and old != new and after:
                yield f"    {name}: {old} -> {new}" if before else f"    {name}: {new}"
        yield from _describe_backtest(change["backtest"], (after or before)["effect"], is_deleted=not after)
    for name in report["adopted"]:
        yield f"adopt {strict_json.dumps(name)}: made elsewhere, and deleted if it leaves this file"
    actions = [change["action"] for change in report["changes"]]
    counts = ", ".join(f"{actions.count(action)} {action}d" for action in ("create", "update", "delete"))
    summary = f"{counts}, {len(report['unchanged'])} unchanged."
    yield f"Dry run, so nothing was saved: {summary}" if dry_run else summary


def _describe_backtest(test: Json, effect: str, *, is_deleted: bool) -> Iterator[str]:
    if not test["examined"]:
        yield "    Backtest: no past request is for this tool and agent."
        return
    outcomes = ", ".join(f"{count:,} {outcome}" for outcome, count in test["outcomes"].items())
    subject = "the deleted rule" if is_deleted else "it"
    decided = f"{subject} {_VERBS[effect]} {test['decided']:,} of {test['examined']:,} past requests"
    yield f"    Backtest: {decided}{f' ({outcomes})' if outcomes else ''}."
    for name, label in {
        "overruled": "Decided by a stronger rule",
        "unjudged": "Cannot be judged",
        "missed": "Denied or edited by people, and not caught",
    }.items():
        if test[name]:
            yield f"    {label}: {test[name]:,}."
    if test["conflicts"]:
        examples = ", ".join(test["conflicting_requests"])
        yield f"    People decided otherwise: {test['conflicts']:,} ({examples})."
