"""The Django admin, for those who are an admin of some project. It uses the product's sign-in."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.views import redirect_to_login
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from runs.models import Project, Role
from runs.protocol.errors import Forbidden
from runs.views.errors import refusal
from runs.views.signin import logout_page


def administered_by(user: Any) -> QuerySet[Project]:
    projects = Project.objects.order_by("slug")
    if not user.is_active:
        return projects.none()
    if user.is_superuser:
        return projects
    return projects.filter(memberships__user=user, memberships__role=Role.ADMIN)


class Site(admin.AdminSite):
    site_header = site_title = "Sayso admin"
    index_title = "Records"
    enable_nav_sidebar = False

    def has_permission(self, request: Any) -> bool:
        if not hasattr(request, "administered"):
            request.administered = list(administered_by(request.user))
        return bool(request.administered)

    def get_urls(self) -> list[Any]:
        """Without Django's redirect to any row's page, which checks no project."""
        return [url for url in super().get_urls() if getattr(url, "name", None) != "view_on_site"]

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        wanted = request.GET.get("next", "")
        wanted = wanted if url_has_allowed_host_and_scheme(wanted, None) else reverse("admin:index")
        if not request.user.is_authenticated:
            return redirect_to_login(wanted)
        if not self.has_permission(request):
            return refusal(request, Forbidden("The Django admin is for a project's admins."))
        return redirect("admin:index")

    def logout(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return logout_page(request)

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return redirect("password")


site = Site()
