"""The base of all admin pages: read-only, limited to the user's projects, and with bounded row counts."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.paginator import Paginator
from django.db.models import BinaryField, Exists, OuterRef, Q, QuerySet
from django.utils.html import format_html

from runs.admin.site import site
from runs.models import Caller
from runs.models.fields import ExactJSON
from runs.protocol.errors import Refused
from runs.text import plain, pretty

COUNTED_ROWS = 10_000
ROWS_PER_ACTION = 500
SHOWN_CHARACTERS = 100_000


class BoundedPaginator(Paginator):
    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return rows.order_by().values("pk")[:COUNTED_ROWS].count()


class ProjectFilter(admin.SimpleListFilter):
    title = parameter_name = "project"

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        self.within = model_admin.within
        return [(project.slug, project.slug) for project in request.administered]

    def queryset(self, request: Any, queryset: QuerySet[Any]) -> QuerySet[Any]:
        chosen = [project.pk for project in request.administered if project.slug == self.value()]
        return self.within(queryset, chosen) if self.value() else queryset


class ReadOnlyAdmin(admin.ModelAdmin):
    """`search_fields` are matched exactly, so that indexes serve them."""

    project_path = "project"
    hidden: tuple[str, ...] = ()
    links: tuple[str, ...] = ()

    ordering: ClassVar[Any] = ("-pk",)
    sortable_by = ()
    list_per_page = list_max_show_all = 50
    paginator = BoundedPaginator
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    view_on_site = False

    def __init__(self, model: Any, admin_site: admin.AdminSite) -> None:
        super().__init__(model, admin_site)
        fields = model._meta.fields
        self.large = [field.name for field in fields if isinstance(field, ExactJSON | BinaryField)]
        self.shown = shown = list(self.links)
        for field in fields:
            if field.name in self.hidden or field.related_model is User:
                continue
            shown.append(f"show_{field.name}" if field.name in self.large else field.name)
            if field.name in self.large:
                show = admin.display(description=field.verbose_name)(partial(self._json, field.name))
                setattr(self, shown[-1], show)

    def get_fields(self, request: Any, obj: Any = None) -> Any:
        return self.shown

    def has_view_permission(self, request: Any, obj: Any = None) -> bool:
        return site.has_permission(request)

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        return False

    get_readonly_fields = get_fields
    has_module_permission = has_view_permission
    has_add_permission = has_delete_permission = has_change_permission

    @admin.display(description="In Sayso")
    def in_sayso(self, row: Any) -> str:
        return link(self.url_of(row), "Open")

    def url_of(self, row: Any) -> str:
        return row.get_absolute_url()

    def get_queryset(self, request: Any) -> QuerySet[Any]:
        projects = [project.pk for project in request.administered]
        return self.within(super().get_queryset(request), projects).defer(*self.large)

    def within(self, rows: QuerySet[Any], projects: list[int]) -> QuerySet[Any]:
        owner, _, path = self.project_path.rpartition("__")
        if not owner:
            return rows.filter(**{f"{path}__in": projects})
        # A join would sort the whole table to find its newest rows.
        owners: Any = self.opts.get_field(owner).related_model
        return rows.filter(Exists(owners.objects.filter(pk=OuterRef(owner), project__in=projects)))

    def get_list_filter(self, request: Any) -> list[Any]:
        return [ProjectFilter, *self.list_filter]

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        """Django allows any look-up on a row's own columns, which would let a URL probe masked values."""
        names = ["project", "session", *(name for name in self.list_filter if isinstance(name, str))]
        return "\x00" not in value and any(
            lookup in (name, f"{name}__exact", f"{name}__gte", f"{name}__lt") for name in names
        )

    def get_search_results(self, request: Any, queryset: QuerySet[Any], search_term: str) -> tuple[Any, bool]:
        if not (term := search_term.strip()):
            return queryset, False
        found = Q(pk__in=[])
        for name in self.search_fields:
            field: Any = self.opts.get_field(name)
            with suppress(ValidationError):  # Such as a term that is no UUID, for an id.
                found |= Q(**{name: field.to_python(term)})
        return queryset.filter(found), False

    def act(self, request: Any, rows: QuerySet[Any], action: Callable[..., object], done: str) -> None:
        """Call `action` on each row as the signed-in user, as the product's own button would."""
        chosen = list(rows[: ROWS_PER_ACTION + 1])
        if len(chosen) > ROWS_PER_ACTION:
            self.message_user(request, f"Choose at most {ROWS_PER_ACTION} rows.", messages.ERROR)
            return
        refused = []
        for row in chosen:
            try:
                action(row, by=Caller.for_user(request.user, row.project))
            except Refused as error:
                refused.append(f"{row}: {error}")
        level = messages.WARNING if refused else messages.SUCCESS
        self.message_user(request, f"{done} {len(chosen) - len(refused)} of {len(chosen)}.", level)
        for reason in refused[:10]:
            self.message_user(request, reason, messages.WARNING)

    def value_of(self, row: Any, name: str) -> Any:
        return getattr(row, name)

    def _json(self, name: str, row: Any) -> str:
        if (value := self.value_of(row, name)) is None:
            return "-"
        text = plain(value) if isinstance(value, str) else pretty(value)
        left_out = len(text) - SHOWN_CHARACTERS
        rest = f"\n… and {left_out:,} more characters" if left_out > 0 else ""
        return format_html("<pre>{}{}</pre>", text[:SHOWN_CHARACTERS], rest)


def link(url: str, label: object) -> str:
    return format_html('<a href="{}">{}</a>', url, label)
