"""The inbox's filters, which are all stored in the URL."""

from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import QueryDict

from reviews.actions.claims import live_claims
from reviews.actions.routing import assigned_to
from reviews.models.groups import Vote
from runs.models import Caller, HitlRequest, Status
from runs.models.requests import MOST_URGENT_FIRST, UNRESOLVED, Risk
from runs.protocol.answers import Decision
from runs.protocol.errors import Invalid

TYPES = {"permission": "Permission", "confirm": "Confirm", "ask_user": "Questions"}
RISKS = ["low", "medium", "high", "critical"]
# With this lower bound SQLite uses the sorted index. With `IS NOT NULL` it does not.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
OUTCOMES = {
    "approved": Q(status=Status.ANSWERED, decision=Decision.APPROVE, edited=False),
    "edited": Q(status=Status.ANSWERED, decision=Decision.APPROVE, edited=True),
    "denied": Q(status=Status.ANSWERED, decision=Decision.DENY),
    "replied": Q(status=Status.ANSWERED, decision=Decision.RESPOND),
    "expired": Q(status=Status.EXPIRED),
    "cancelled": Q(status=Status.CANCELLED),
}
_CHOICES = {"view": ["history"], "mine": ["1"], "risk": RISKS, "outcome": list(OUTCOMES)}


@dataclass(frozen=True)
class Filters:
    view: str = ""
    type: str = ""
    mine: str = ""
    queue: str = ""
    agent: str = ""
    tool: str = ""
    risk: str = ""
    outcome: str = ""
    page: str = ""

    @classmethod
    def read(cls, params: QueryDict) -> "Filters":
        given = {name: str(params.get(name, "")).strip() for name in cls.__dataclass_fields__}
        for name, allowed in _CHOICES.items():
            if given[name] not in ("", *allowed):
                raise Invalid(f"must be one of: {', '.join(allowed)}", field=name)
        for name in ("queue", "page"):
            if given[name] and not (given[name].isdecimal() and len(given[name]) < 10):
                raise Invalid("must be a whole number", field=name)
        return cls(**given)

    def but(self, **changes: Any) -> "Filters":
        """A copy with these changes, on the first page."""
        return replace(self, **{"page": "", **changes})

    @property
    def query(self) -> str:
        """For the end of a URL: empty, or starting with `?`."""
        given = urlencode({name: value for name, value in asdict(self).items() if value})
        return f"?{given}" if given else ""

    @property
    def is_narrowed(self) -> bool:
        return any((self.queue, self.agent, self.tool, self.risk, self.outcome))

    def apply(self, caller: Caller) -> QuerySet[HitlRequest]:
        """The most urgent first; in the history, the latest first."""
        requests = HitlRequest.objects.filter(project=caller.project)
        equal = {"hitl_type": self.type, "agent": self.agent, "tool_name": self.tool}
        requests = requests.filter(**{name: value for name, value in equal.items() if value})
        if self.queue:
            requests = requests.filter(assignment__queue=int(self.queue))
        if self.risk:
            requests = requests.filter(risk__gte=Risk[self.risk.upper()])
        if self.view:
            requests = requests.filter(OUTCOMES.get(self.outcome, Q()), resolved_at__gt=_EPOCH)
            if self.mine:
                voted = Vote.objects.filter(request=OuterRef("pk"), user=caller.user)
                requests = requests.filter(Q(resolved_by=caller.user) | Exists(voted))
            return requests.order_by("-resolved_at")
        if self.mine and caller.user:
            claimed = Q(id__in=live_claims().filter(user=caller.user).values("request"))
            requests = requests.filter(assigned_to(caller.user) | claimed)
        return requests.filter(UNRESOLVED, status=Status.PENDING).order_by(*MOST_URGENT_FIRST)
