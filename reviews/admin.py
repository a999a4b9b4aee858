"""Reviewers' work and its routing, in the Django admin."""

from django.contrib import admin

from reviews.models.annotations import Annotation
from reviews.models.teams import Group, Queue, Vote
from runs.admin.base import ReadOnlyAdmin, link
from runs.admin.site import site


@admin.register(Group, Queue, site=site)
class RoutingAdmin(ReadOnlyAdmin):
    list_display = ("name", "project", "in_sayso")
    list_select_related = ("project",)

    @admin.display(description="In Sayso")
    def in_sayso(self, row: Group | Queue) -> str:
        return link(f"/settings/queues/?project={row.project.slug}", "Change")


@admin.register(Vote, site=site)
class VoteAdmin(ReadOnlyAdmin):
    project_path = "request__project"
    list_display = ("name", "decision", "via", "created_at", "in_sayso")
    search_fields = ("request", "name")
    search_help_text = "A person's name or a request's id."

    @admin.display(description="In Sayso")
    def in_sayso(self, vote: Vote) -> str:
        return link(f"/inbox/{vote.request_id}/", "Open")


@admin.register(Annotation, site=site)
class AnnotationAdmin(ReadOnlyAdmin):
    list_display = ("rater", "label", "rating", "message_index", "updated_at", "in_sayso")
    list_filter = ("label",)
    search_fields = ("invocation", "rater")
    search_help_text = "A rater's name or a run's id."

    @admin.display(description="In Sayso")
    def in_sayso(self, annotation: Annotation) -> str:
        return link(f"/annotate/runs/{annotation.invocation_id}/", "Open")
