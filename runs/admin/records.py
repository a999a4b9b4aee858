"""What the admin only lists: a run's records, the audit log, and the settings of projects."""

from typing import Any
from uuid import UUID

from django.contrib import admin
from django.urls import reverse

from runs.admin.base import ReadOnlyAdmin, link
from runs.admin.site import site
from runs.conversation.messages import block_url
from runs.models import AuditEntry, Block, Event, Membership, Message, ModelCall, Project
from runs.models.blocks import events_with_data, with_data
from runs.models.rules import Rule


def _run_link(run_id: UUID, block_id: str = "") -> str:
    return link(block_url(run_id, block_id) if block_id else reverse("run", args=[run_id]), str(run_id)[:8])


class PartOfRunAdmin(ReadOnlyAdmin):
    project_path = "invocation__project"
    search_fields = ("invocation",)
    search_help_text = "A run's id."
    list_select_related = ()
    links = ("run",)

    def run(self, row: Any) -> str:
        return _run_link(row.invocation_id, getattr(row, "block_id", ""))


@admin.register(Block, site=site)
class BlockAdmin(PartOfRunAdmin):
    list_display = ("block_id", "kind", "parent_id", "first_seq", "updated_at", "run")

    def value_of(self, row: Block, name: str) -> Any:
        return with_data([row])[0].data if name == "snapshot" else getattr(row, name)


@admin.register(Event, site=site)
class EventAdmin(PartOfRunAdmin):
    list_display = ("seq", "op", "block_id", "at", "run")

    def value_of(self, row: Event, name: str) -> Any:
        return getattr(events_with_data([row])[0], name)


@admin.register(Message, site=site)
class MessageAdmin(PartOfRunAdmin):
    list_display = ("__str__", "is_context", "created_at", "run")


@admin.register(ModelCall, site=site)
class ModelCallAdmin(PartOfRunAdmin):
    usage = ("input_tokens", "output_tokens", "cost")
    list_display = ("step", "model", "finish_reason", *usage, "started_at", "run")


@admin.register(AuditEntry, site=site)
class AuditEntryAdmin(ReadOnlyAdmin):
    list_display = ("at", "project", "actor", "action", "subject", "run")
    list_select_related = ("project",)
    list_filter = ("at",)
    search_fields = ("invocation_id", "action", "actor", "subject")
    search_help_text = "A run's id, a person's name, a subject, or an action such as request.answered."

    def run(self, entry: AuditEntry) -> str:
        return _run_link(entry.invocation_id) if entry.invocation_id else "-"


@admin.register(Project, site=site)
class ProjectAdmin(ReadOnlyAdmin):
    project_path = "pk"
    list_display = ("slug", "created_at", "in_sayso")
    search_fields = ("slug",)
    links = ("in_sayso",)

    def url_of(self, row: Project) -> str:
        return f"{reverse('run_list')}?project={row.slug}"


@admin.register(Membership, site=site)
class MembershipAdmin(ReadOnlyAdmin):
    list_display = ("__str__", "role", "in_sayso")
    list_select_related = ("project", "user")
    list_filter = ("role",)

    def url_of(self, row: Membership) -> str:
        return f"{reverse('members')}?project={row.project.slug}"


@admin.register(Rule, site=site)
class RuleAdmin(ReadOnlyAdmin):
    list_display = ("id", "name", "effect", "tool", "agent", "project", "created_at", "in_sayso")
    list_select_related = ("project",)
    list_filter = ("effect",)
    search_fields = ("tool", "name")
    links = ("in_sayso",)

    def value_of(self, row: Rule, name: str) -> Any:
        return row.masked_when if name == "when" else getattr(row, name)
