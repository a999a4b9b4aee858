"""Sessions, runs and requests. An admin can also abort, retry and cancel from here."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils.html import format_html_join
from django.utils.text import Truncator

from runs.actions import control, requests
from runs.admin.base import ReadOnlyAdmin, link
from runs.admin.site import site
from runs.models import HitlRequest, Invocation, Session
from runs.protocol.errors import Invalid
from runs.search.filters import holding_words
from runs.search.index import catch_up


@admin.register(Session, site=site)
class SessionAdmin(ReadOnlyAdmin):
    list_display = ("id", "project", "key", "created_at", "in_sayso")
    list_select_related = ("project",)
    list_filter = ("created_at",)
    ordering = ("-created_at", "-id")
    search_fields = ("id", "key")
    search_help_text = "A session's id or key."
    hidden = ("kept_secrets",)
    links = ("in_sayso", "runs")

    def url_of(self, row: Session) -> str:
        return reverse("session", args=[row.pk])

    def runs(self, session: Session) -> str:
        return link(f"{reverse('admin:runs_invocation_changelist')}?session={session.pk}", "Invocations")


@admin.register(Invocation, site=site)
class InvocationAdmin(ReadOnlyAdmin):
    list_display = ("__str__", "start_of_input", "project", "state", "driver", "created_at", "in_sayso")
    list_select_related = ("project",)
    list_filter = ("state", "driver", "created_at")
    ordering = ("-created_at", "-id")
    search_fields = ("id", "session", "agent")
    search_help_text = "Words in the run, its agent's name, or its own or its session's id."
    actions = ("abort", "retry")
    hidden = ("driver_state",)
    links = ("in_sayso", "records")

    def get_search_results(self, request: Any, queryset: QuerySet[Any], search_term: str) -> tuple[Any, bool]:
        named, _ = super().get_search_results(request, queryset, search_term)
        if not search_term.strip():
            return named, False
        catch_up()
        try:
            matching = holding_words(search_term)
        except Invalid as error:
            self.message_user(request, error.cause.capitalize(), messages.ERROR)
            matching = Q(pk__in=[])
        return named | queryset.filter(matching), False

    @admin.display(description="Input")
    def start_of_input(self, run: Invocation) -> str:
        return Truncator(run.title).chars(60)

    def records(self, run: Invocation) -> str:
        lists = {"Messages": "message", "Model calls": "modelcall", "Blocks": "block", "Events": "event"}
        lists |= {"Requests": "hitlrequest", "Audit entries": "auditentry"}
        links = [(reverse(f"admin:runs_{model}_changelist"), run.pk, label) for label, model in lists.items()]
        return format_html_join(" · ", '<a href="{}?q={}">{}</a>', links)

    @admin.action(description="Abort the selected runs")
    def abort(self, request: Any, queryset: QuerySet[Invocation]) -> None:
        self.act(request, queryset, control.abort, "Aborted")

    @admin.action(description="Retry the selected failed runs")
    def retry(self, request: Any, queryset: QuerySet[Invocation]) -> None:
        self.act(request, queryset, control.retry, "Retried")


@admin.register(HitlRequest, site=site)
class RequestAdmin(ReadOnlyAdmin):
    list_display = ("__str__", "agent", "project", "outcome", "resolved_by_name", "created_at", "in_sayso")
    list_select_related = ("project",)
    list_filter = ("status", "risk", "via", "created_at")
    ordering = ("-created_at", "-id")
    search_fields = ("id", "invocation", "hitl_id", "tool_name")
    search_help_text = "A tool's name, a request's id or a run's id."
    actions = ("cancel",)
    links = ("in_sayso",)

    @admin.action(description="Cancel the selected requests")
    def cancel(self, request: Any, queryset: QuerySet[HitlRequest]) -> None:
        self.act(request, queryset, requests.cancel, "Cancelled")
