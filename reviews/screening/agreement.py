"""How verdicts compare with what people then decided, for the insights page."""

from datetime import datetime

from django.db.models import Case, Count, QuerySet, Value, When

from runs.models import HitlRequest, Status, Via
from runs.models.requests import ModelVerdict, outcome_of
from runs.protocol.strict_json import Json


def screening_figures(requests: QuerySet[HitlRequest], since: datetime) -> Json | None:
    """None if no request of the period has a verdict."""
    screened = requests.filter(screening__isnull=False, status=Status.ANSWERED, resolved_at__gte=since)
    # The column is JSON as text, and its first key is the verdict.
    starts = {each: f'{{"verdict":"{each}"' for each in ModelVerdict.values}
    said = Case(*(When(screening__startswith=start, then=Value(each)) for each, start in starts.items()))
    groups = screened.values_list(said, "via", "decision", "edited", "is_spot_check").annotate(Count("pk"))
    table = {verdict: {"approved": 0, "refused": 0} for verdict in ModelVerdict.values}
    allowed = checks = failed_checks = 0
    for verdict, via, decision, edited, is_spot_check, count in groups:
        is_approved = outcome_of(Status.ANSWERED, decision, edited) == "approved"
        if via == Via.RULE:
            allowed += count
            continue
        table[verdict]["approved" if is_approved else "refused"] += count
        if is_spot_check and verdict == ModelVerdict.SAFE:
            checks += count
            failed_checks += 0 if is_approved else count
    if not groups:
        return None
    agreed = table["safe"]["approved"] + table["unsafe"]["refused"]
    compared = agreed + table["safe"]["refused"] + table["unsafe"]["approved"]
    return {
        "table": table,
        "allowed": allowed,
        "agreed": agreed,
        "compared": compared,
        "agreement": agreed / compared if compared else None,
        "checks": checks,
        "failed_checks": failed_checks,
    }
