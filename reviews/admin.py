"""Reviewers' work and its routing, in the Django admin."""

from typing import Any

from django.contrib import admin
from django.db.models import QuerySet
from django.urls import reverse

from reviews.labelling.visibility import may_see
from reviews.models.annotations import Annotation
from reviews.models.groups import Group, Queue, Vote
from runs.admin.base import ReadOnlyAdmin, link
from runs.admin.site import site
from runs.models import Caller


@admin.register(Group, Queue, site=site)
class RoutingAdmin(ReadOnlyAdmin):
    list_display = ("name", "project", "in_sayso")
    list_select_related = ("project",)

    @admin.display(description="In Sayso")
    def in_sayso(self, row: Group | Queue) -> str:
        return link(f"{reverse('queues')}?project={row.project.slug}", "Change")


@admin.register(Vote, site=site)
class VoteAdmin(ReadOnlyAdmin):
    project_path = "request__project"
    list_display = ("name", "decision", "via", "created_at", "in_sayso")
    search_fields = ("request", "name")
    search_help_text = "A person's name or a request's id."

    @admin.display(description="In Sayso")
    def in_sayso(self, vote: Vote) -> str:
        return link(reverse("request", args=[vote.request_id]), "Open")


@admin.register(Annotation, site=site)
class AnnotationAdmin(ReadOnlyAdmin):
    list_display = ("rater", "label", "rating", "message_index", "updated_at", "in_sayso")
    list_filter = ("label",)
    search_fields = ("invocation", "rater")
    search_help_text = "A rater's name or a run's id."

    def get_queryset(self, request: Any) -> QuerySet[Any]:
        rows = super().get_queryset(request)
        # A rater's tasks are found by name, so any one project stands for all.
        project = next(iter(request.administered), None)
        caller = Caller.for_user(request.user, project) if project else None
        return rows.filter(may_see(caller, Annotation)) if caller else rows.none()

    @admin.display(description="In Sayso")
    def in_sayso(self, annotation: Annotation) -> str:
        return link(reverse("annotate_run", args=[annotation.invocation_id]), "Open")
