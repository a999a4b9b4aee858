"""What the admin's pages share: they only read, only within the viewer's projects, and count no table."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar
from uuid import UUID

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.core.paginator import Paginator
from django.db.models import BinaryField, Exists, OuterRef, Q, QuerySet, UUIDField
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
        self.large = [
            field.name for field in model._meta.fields if isinstance(field, ExactJSON | BinaryField)
        ]
        self.shown = shown = list(self.links)
        for field in model._meta.fields:
            if field.name in self.hidden or field.related_model is User:
                continue
            shown.append(f"show_{field.name}" if field.name in self.large else field.name)
            if field.name in self.large:
                setattr(
                    self,
                    shown[-1],
                    admin.display(description=field.verbose_name)(partial(self._json, field.name)),
                )

    def get_fields(self, request: Any, obj: Any = None) -> Any:
        return self.shown

    def get_readonly_fields(self, request: Any, obj: Any = None) -> Any:
        return self.shown

    def has_module_permission(self, request: Any) -> bool:
        return site.has_permission(request)

    def has_view_permission(self, request: Any, obj: Any = None) -> bool:
        return site.has_permission(request)

    def has_add_permission(self, request: Any) -> bool:
        return False

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: Any, obj: Any = None) -> bool:
        return False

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
            field = self.opts.get_field(name)
            if not isinstance(getattr(field, "target_field", field), UUIDField) or _is_uuid(term):
                found |= Q(**{name: term})
        return queryset.filter(found), False

    def act(self, request: Any, rows: QuerySet[Any], action: Callable[..., object], done: str) -> None:
        """Do to each row what the product's own button would, as the same person."""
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
        rest = (
            f"\n… and {len(text) - SHOWN_CHARACTERS:,} more characters"
            if len(text) > SHOWN_CHARACTERS
            else ""
        )
        return format_html("<pre>{}{}</pre>", text[:SHOWN_CHARACTERS], rest)


def link(url: str, words: object) -> str:
    return format_html('<a href="{}">{}</a>', url, words)


def _is_uuid(text: str) -> bool:
    try:
        UUID(text)
    except ValueError:
        return False
    return True
