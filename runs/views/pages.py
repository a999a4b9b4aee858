"""What all pages share: the caller and their project, error handling, and the navigation."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.auth.views import redirect_to_login
from django.db.models import Model
from django.forms import BaseForm
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.cache import add_never_cache_headers
from django.utils.functional import SimpleLazyObject
from django.utils.module_loading import import_string
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRedirect
from django_htmx.middleware import HtmxDetails

from runs.masking.readers import reading_page
from runs.models import Caller, HitlRequest, Project, Role, Status
from runs.models.access import ADMINS, ANSWERERS, PEOPLE, projects_of
from runs.protocol.errors import Forbidden, NotFound, Refused, Unauthenticated
from runs.protocol.strict_json import Json
from runs.views.confirmation import Unconfirmed
from runs.views.errors import refusal
from runs.views.once import respond_once

View = Callable[..., HttpResponseBase]

MISSING = "There is nothing here. It may have been deleted, or belong to another project."
SECTIONS = [  # Each link's label, URL name and roles.
    ("Inbox", "inbox", ANSWERERS),
    ("Runs", "run_list", PEOPLE),
    ("Annotate", "annotate", PEOPLE),
    ("Datasets", "datasets", ADMINS),
    ("Evals", "evals", ADMINS),
    ("Rules", "rule_list", ANSWERERS),
    ("Insights", "insights", ANSWERERS),
    ("Audit", "audit", ADMINS),
]
SETTINGS = [
    ("Members", "members", ADMINS),
    ("Groups and queues", "queues", ADMINS),
    ("Notifications", "notifications", ADMINS),
    ("Slack", "slack", ANSWERERS),
    ("Screening", "screening", ADMINS),
    ("Connect", "connect", ADMINS),
    ("Remote agents", "agents", ADMINS),
    ("Memory", "memory", ANSWERERS),
    ("Retention", "retention", ADMINS),
    ("Tokens", "tokens", PEOPLE),
]
PASSWORD_SETTINGS = [("Password", "password", PEOPLE)]
SIGN_ON_SETTINGS = [("Sign-on", "mappings", ADMINS), ("Your account", "link_account", PEOPLE)]


class PageRequest(HttpRequest):
    caller: Caller
    user: User
    htmx: HtmxDetails


def page(
    roles: tuple[str, ...],
    *,
    model: type[Model] | None = None,
    methods: tuple[str, ...] = ("GET",),
    idempotent: bool = False,
) -> Callable[[View], View]:
    """Guard a view, and set `request.caller`.

    With `model`, the URL's `id` becomes the view's second argument, and that row's `project` is the
    caller's: a link works whichever project was last open, and is a 404 for anyone outside it.

    A POST that is sent twice acts once, which costs two small writes. `idempotent` saves them, for a view
    whose action already ignores a repeat.
    """

    def decorate(view: View) -> View:
        def respond(request: PageRequest, **kwargs: Any) -> HttpResponseBase:
            rows = [_find(model, kwargs.pop("id"))] if model else []
            request.caller = _caller(request, rows[0].project if rows else None)
            request.caller.require(roles, "open this page" if request.method == "GET" else "do this")
            # A page that annotators can open is masked alike for every role, unless it is about one request.
            is_for_deciding = model is HitlRequest or Role.ANNOTATOR not in roles
            with reading_page(request.caller, rows, is_for_deciding=is_for_deciding):
                return view(request, *rows, **kwargs)

        @require_http_methods([*methods, "HEAD"] if "GET" in methods else list(methods))
        @wraps(view)
        def guarded(request: PageRequest, **kwargs: Any) -> HttpResponseBase:
            if not request.user.is_authenticated:
                if request.htmx:
                    return refusal(request, Unauthenticated("You are signed out, so nothing was sent."))
                # An address that only takes forms has no page to come back to, so use the form's own page.
                return redirect_to_login(
                    request.get_full_path() if "GET" in methods else request.headers.get("Referer", "/")
                )
            try:
                if request.method == "POST" and not idempotent:
                    # This includes the row's lookup, which would fail for a repeated deletion.
                    response = respond_once(request, partial(respond, request, **kwargs))
                else:
                    response = respond(request, **kwargs)
            except Unconfirmed as question:
                response = question.response
            except Refused as error:
                response = refusal(request, error)
            add_never_cache_headers(response)
            return response

        guarded.methods = methods  # type: ignore[attr-defined]  # Tests find every form by it.
        return guarded

    return decorate


def render_form(request: HttpRequest, template: str, form: BaseForm, **context: object) -> HttpResponse:
    return render(request, template, {"form": form, **context}, status=422 if form.errors else 200)


def open_page(request: PageRequest, url: str) -> HttpResponse:
    """Redirect the whole page, even if htmx sent the request."""
    return HttpResponseClientRedirect(url) if request.htmx else redirect(url)


def socket_url(name: str, *args: object) -> str:
    """Sockets are routed by Channels, so they are not in Django's root URLconf."""
    patterns: Any = tuple(import_string("runs.urls.socket_urlpatterns"))
    return reverse(name, patterns, args)


def _find(model: type[Model], row_id: object) -> Any:
    if row := model._default_manager.filter(pk=row_id).first():
        return row
    raise NotFound(MISSING)


def _caller(request: PageRequest, project: Project | None) -> Caller:
    # Every request of a page names its project, so that tabs on two projects do not interfere.
    named = (
        request.headers.get("X-Sayso-Project") or request.GET.get("project") or request.POST.get("_project")
    )
    if project is None:
        mine = projects_of(request.user)
        project = mine.filter(slug=named or request.session.get("project", "")).first()
        if project is None and not named and (project := mine.first()) is None:
            raise Forbidden("You are not a member of any project. Ask an admin to add you.")
    caller = Caller.for_user(request.user, project) if project else None
    if caller is None:
        raise NotFound(MISSING)
    if not request.htmx and request.session.get("project") != caller.project.slug:
        request.session["project"] = caller.project.slug
    return caller


def frame(request: HttpRequest) -> Json:
    """The context of `base.html`."""
    caller: Caller | None = getattr(request, "caller", None)
    site = {
        "is_demo": settings.SAYSO_DEMO,
        "is_scripted": settings.SAYSO_SCRIPTED,
        "has_sign_on": bool(settings.SAYSO_OIDC_ISSUER),
        "has_passwords": settings.SAYSO_PASSWORDS,
    }
    if caller is None or caller.user is None:
        return site

    def links(entries: list[Any]) -> list[Json]:
        mine = [(label, reverse(name)) for label, name, roles in entries if caller.role in roles]
        return [{"label": label, "url": url, "current": request.path.startswith(url)} for label, url in mine]

    waiting = HitlRequest.objects.filter(project=caller.project, status=Status.PENDING)
    sign_on = SIGN_ON_SETTINGS if settings.SAYSO_OIDC_ISSUER else []
    password = PASSWORD_SETTINGS if settings.SAYSO_PASSWORDS else []
    return site | {
        "caller": caller,
        "project_socket_url": socket_url("project_socket", caller.project.slug),
        "sections": links(SECTIONS),
        "settings_pages": links([*SETTINGS, *sign_on, *password]),
        "projects": projects_of(caller.user),
        "waiting": SimpleLazyObject(lambda: {"count": waiting.count() if caller.may_answer else 0}),
    }
