"""The run list's filters, parsed from its query string."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet

from runs.models import Caller, Driver, HitlRequest, Invocation, Project, State, Status
from runs.models.fulltext import Term, finds_all_at_once, matching, parse_terms
from runs.models.invocations import with_working_members
from runs.models.search import Facet, Passage
from runs.protocol.answers import Decision
from runs.protocol.errors import Invalid
from runs.search.index import catch_up, facet_value

NAMES = (
    "q",
    "state",
    "agent",
    "tool",
    "decision",
    "label",
    "metadata",
    "driver",
    "session",
    "upload",
    "since",
    "until",
)
MOST_TERMS = 12
MOST_SHORT_PREFIXES = 2  # Of one or two letters. Each reads up to a tenth of the index.
FEW_ROWS = 2_000

_LINK = re.compile(
    r"\S*?/(?:runs|sessions|inbox)/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\S*", re.IGNORECASE
)
# An id's first digits, alone or after its agent's name.
_SHORT_ID = re.compile(r"(?:\S+ )?([0-9a-f]{8}(?:-?[0-9a-f]){0,24})", re.IGNORECASE)
_ANSWERED = Q(status=Status.ANSWERED)
DECISIONS = {
    "pending": Q(status=Status.PENDING),
    "approved": _ANSWERED & Q(decision=Decision.APPROVE, edited=False),
    "edited": _ANSWERED & Q(decision=Decision.APPROVE, edited=True),
    "denied": _ANSWERED & Q(decision=Decision.DENY),
    "replied": _ANSWERED & Q(decision=Decision.RESPOND),
    "expired": Q(status=Status.EXPIRED),
    "cancelled": Q(status=Status.CANCELLED),
}
# The values of the `label` filter, each with its condition on a run. `reviews` adds them at start-up.
LABELS: dict[str, Callable[[Caller | None], Any]] = {}


def filter_runs(
    project: Project, params: Mapping[str, Any], by: Caller | None = None
) -> QuerySet[Invocation]:
    """The runs that pass every filter, newest first. Filters on content also return sub-agents' runs."""
    given = chosen_filters(params)
    if given.keys() & {"q", "tool", "metadata"}:
        catch_up(project)
    runs = Invocation.objects.filter(project=project).order_by("-created_at", "-id")
    if not given.keys() & {"q", "agent", "tool", "decision", "metadata"}:
        runs = runs.filter(parent=None)
    for name, values in given.items():
        for value in values:
            runs = runs.filter(_condition(project, name, value, by))
    return runs


def chosen_filters(params: Mapping[str, Any]) -> dict[str, list[str]]:
    """The filters that are set. Only `metadata` may be given several times."""
    chosen = {}
    for name in NAMES:
        given = params.getlist(name) if hasattr(params, "getlist") else params.get(name) or []
        listed = given if isinstance(given, list) else [given]
        if values := [text for each in listed if (text := str(each).strip())]:
            chosen[name] = values[:MOST_TERMS] if name == "metadata" else values[-1:]
    return chosen


def search_terms(query: str) -> list[Term]:
    if _LINK.fullmatch(query):
        return []
    terms = parse_terms(query)
    if len(terms) > MOST_TERMS:
        raise Invalid(f"search for at most {MOST_TERMS} words, or put a sentence in quotes", field="q")
    short = [term for term in terms if term.is_prefix and len(term.words[-1].encode()) < 3]
    if len(short) > MOST_SHORT_PREFIXES:
        cause = (
            f"at most {MOST_SHORT_PREFIXES} prefixes may be shorter than three letters; type more before *"
        )
        raise Invalid(cause, field="q")
    return terms


def holding_words(query: str) -> Q:
    """Runs that contain every term, not necessarily in the same step."""
    terms, having = search_terms(query), []
    # Counting a prefix's matches would double its cost. So only the one likeliest to be rare is counted.
    uncounted = sorted(filter(finds_all_at_once, terms), key=lambda term: len("".join(term.words)))[:-1]
    for term in terms:
        passages = Passage.objects.filter(matching(Passage, term))
        having.append(_having_common(passages) if term in uncounted else _having(passages))
    return Q(*having) if having else Q(pk__in=[])


def _condition(project: Project, name: str, value: str, by: Caller | None) -> Any:
    match name:
        case "q":
            return holding_words(value) | _with_id(value)
        case "state":
            state = _one_of(name, "suspended" if value == "waiting" else value, State.values)
            if state not in (State.RUNNING, State.SUSPENDED):
                return Q(state=state)
            delegating = Q(state=State.SUSPENDED, pk__in=with_working_members(project.pk))
            return Q(state=state) | delegating if state == State.RUNNING else Q(state=state) & ~delegating
        case "driver":
            return Q(driver=_one_of(name, value, Driver.values))
        case "agent":
            return Q(agent=value)
        case "tool":
            return _having(Facet.objects.filter(name=Facet.TOOL, value=value), project=project)
        case "decision":
            decided = DECISIONS[_one_of(name, value, DECISIONS)]
            return Q(pk__in=HitlRequest.objects.filter(decided, project=project).values("invocation"))
        case "label":
            return LABELS[_one_of(name, value, LABELS)](by)
        case "metadata":
            key, equals, wanted = (part.strip() for part in value.partition("="))
            if not key:
                raise Invalid("write it as key=value, such as customer.tier=gold", field=name)
            named = Facet.objects.filter(name=key)
            return _having(named.filter(value=facet_value(wanted)) if equals else named, project=project)
        case "session":
            return Q(session_id=_parse_id(name, value, "a session"))
        case "upload":
            return Q(uploads=_parse_id(name, value, "an upload"))
        case "since":
            return Q(created_at__gte=_parse_time(name, value, time.min))
        case _:
            return Q(created_at__lte=_parse_time(name, value, time.max))


def _with_id(query: str) -> Q:
    """The run, session or request whose id or link this is. Pages print an id's first eight digits."""
    found = _LINK.fullmatch(query) or _SHORT_ID.fullmatch(query)
    if not found:
        return Q(pk__in=[])
    digits = found[1].replace("-", "")
    ids = (UUID(digits.ljust(32, "0")), UUID(digits.ljust(32, "f")))
    with_request = HitlRequest.objects.filter(pk__range=ids).values("invocation")
    matches = Q(pk__range=ids) | Q(session__pk__range=ids) | Q(pk__in=with_request)
    return Q(pk__in=Invocation.objects.filter(matches))


def _having(rows: QuerySet[Any], **scope: Project) -> Q:
    """Runs with any of these rows. Few rows use `IN`; many use `EXISTS`, which soon fills a page."""
    scoped = rows.filter(**scope)
    if scoped.values("pk")[FEW_ROWS : FEW_ROWS + 1].exists():
        # With the scope, SQLite would read the project's rows again for each run.
        return _having_common(rows)
    return Q(pk__in=scoped.values("invocation"))


def _having_common(rows: QuerySet[Any]) -> Q:
    return Q(Exists(rows.filter(invocation=OuterRef("pk"))))


def _one_of(name: str, value: str, known: Any) -> str:
    if value.lower() not in known:
        raise Invalid(f"'{value}' is not one of: {', '.join(known)}", field=name)
    return value.lower()


def _parse_id(name: str, text: str, what: str) -> UUID:
    try:
        return UUID(text)
    except ValueError:
        raise Invalid(f"'{text}' is not {what}'s id", field=name) from None


def _parse_time(name: str, text: str, time_of_day: time) -> datetime:
    try:
        if len(text) <= len("2026-12-31"):
            return datetime.combine(date.fromisoformat(text), time_of_day, UTC)
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise Invalid(f"'{text}' is not a date; write it like 2026-12-31", field=name) from None
