"""One page of the inbox's list, in a number of queries that does not grow with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from uuid import UUID

from django.db.models import Count

from reviews.actions.claims import holders
from reviews.inbox.filters import TYPES, Filters
from reviews.inbox.receipts import Receipt, recent_receipts
from reviews.inbox.request_text import RequestText
from runs.models import Caller, HitlRequest

PAGE = 50


@dataclass(frozen=True)
class ListedRequest:
    request: HitlRequest
    holder: str = ""

    @property
    def text(self) -> RequestText:
        return RequestText(self.request)


@dataclass(frozen=True)
class Tab:
    label: str
    query: str
    is_current: bool
    count: int | None = None


class Listing:
    def __init__(self, filters: Filters, caller: Caller, pinned: Sequence[UUID] = ()) -> None:
        """`pinned` requests keep their position, even once answered. The others are listed after them."""
        self.filters, self.caller, self.pinned = filters, caller, pinned
        self.number = max(int(filters.page or 1), 1)

    @cached_property
    def _ids(self) -> list[UUID]:
        # Only ids are sorted, since the rows are wide. One more than a page tells whether there are more.
        start = (self.number - 1) * PAGE
        return list(self.filters.apply(self.caller).values_list("id", flat=True)[start : start + PAGE + 1])

    @cached_property
    def rows(self) -> list[ListedRequest]:
        requests = HitlRequest.objects.select_related("assignment__user", "assignment__group")
        ids = list(dict.fromkeys([*self.pinned, *self._ids[:PAGE]]))
        found = requests.defer("original_arguments", "result", "metadata", "value").in_bulk(ids)
        listed = [found[id] for id in ids if id in found and found[id].project_id == self.caller.project.pk]
        holder_names = holders(each.id for each in listed)
        return [ListedRequest(each, holder_names.get(each.id, "")) for each in listed]

    @property
    def earlier(self) -> Filters | None:
        return self.filters.but(page=str(self.number - 1)) if self.number > 1 else None

    @property
    def later(self) -> Filters | None:
        return self.filters.but(page=str(self.number + 1)) if len(self._ids) > PAGE else None

    @cached_property
    def tabs(self) -> list[Tab]:
        filters, every = self.filters, self.filters.but(type="", mine="")
        counts: dict[str, int] = {}
        if not filters.view:
            counts = dict(every.apply(self.caller).order_by().values_list("hitl_type").annotate(Count("pk")))
        tabs = [Tab("All", every.query, not (filters.type or filters.mine), sum(counts.values()))]
        for name, label in TYPES.items():
            tabs.append(Tab(label, every.but(type=name).query, filters.type == name, counts.get(name)))
        return [*tabs, Tab("Mine", every.but(mine="1").query, bool(filters.mine))]

    @cached_property
    def newest(self) -> ListedRequest | None:
        """The request that a browser notification announces."""
        waiting = self.filters.but(view="").apply(self.caller).order_by("-created_at")
        hitl_request = HitlRequest.objects.filter(id__in=waiting.values("id")[:1]).first()
        return ListedRequest(hitl_request) if hitl_request else None

    @cached_property
    def receipts(self) -> list[Receipt]:
        return recent_receipts(self.caller)
