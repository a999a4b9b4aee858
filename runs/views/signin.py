"""Signing in and out, and the links that commands print. agentsite/sign_on has OpenID Connect."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.contrib.auth.views import LoginView, LogoutView
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import constant_time_compare, salted_hmac
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods

from runs.actions import sign_ins
from runs.actions.members import create_first_admin
from runs.models.access import PEOPLE, has_current_access
from runs.protocol.errors import Forbidden, Invalid, Refused
from runs.views.account_forms import FirstAdminForm
from runs.views.errors import refusal
from runs.views.pages import PageRequest, page, render_form

PASSWORD_BACKEND = "django.contrib.auth.backends.ModelBackend"
NO_PASSWORD_BACKEND = "runs.views.signin.NoPasswordBackend"
UNKNOWN_NAME = "an unknown name"
LINK_MINUTES = 15
LINK_SESSION = timedelta(hours=1)

# Its tokens depend on the last sign-in, and so work once.
_links = PasswordResetTokenGenerator()


class NoPasswordBackend(ModelBackend):
    """Keeps the sessions that no password opened, so that turning passwords off ends only the others."""

    def authenticate(self, *args: Any, **kwargs: Any) -> None:
        return None

    def user_can_authenticate(self, user: Any) -> bool:
        return has_current_access(user)


def open_session(
    request: HttpRequest, user: User, method: str, lifetime: timedelta | None = None, **detail: str
) -> None:
    """Sign the user in, and audit it. Using the session does not extend a `lifetime`."""
    login(request, user, PASSWORD_BACKEND if method == "password" else NO_PASSWORD_BACKEND)
    request.session.set_expiry(timezone.now() + lifetime if lifetime else None)
    sign_ins.audit_as_user("user.signed_in", user, method=method, address=address_of(request), **detail)


def address_of(request: HttpRequest) -> str:
    return str(request.META.get("REMOTE_ADDR", ""))[:45]


def note_failure(request: HttpRequest, user: User | None, method: str, cause: str) -> None:
    subject, projects = user.username if user else UNKNOWN_NAME, sign_ins.audited_projects(user)
    sign_ins.audit_failure(subject, projects, method=method, cause=cause, address=address_of(request))


def name_for_lockouts(request: HttpRequest, credentials: dict[str, str] | None) -> str:
    """What django-axes stores. A name that is no account's may be a password, so it is hashed."""
    name = (credentials or {}).get("username") or request.POST.get("username", "")
    if _account_named(name):
        return name
    return salted_hmac("sayso.lockout", name, algorithm="sha256").hexdigest()


def _account_named(name: str) -> User | None:
    return User.objects.filter(username=name).first() if name.isprintable() else None


class LoginPage(LoginView):
    template_name = "accounts/login.html"
    extra_context = {"has_users": User.objects.exists}

    def post(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if settings.SAYSO_PASSWORDS:
            return super().post(request, *args, **kwargs)
        note_failure(
            request, _account_named(request.POST.get("username", "")), "password", "passwords are off"
        )
        return refusal(request, Forbidden("Passwords are turned off. Use single sign-on."))

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        open_session(self.request, form.get_user(), "password")
        return HttpResponseRedirect(self.get_success_url())

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        if name := form.cleaned_data.get("username"):
            is_locked_out = getattr(self.request, "axes_locked_out", False)
            cause = "locked out" if is_locked_out else "wrong name or password"
            note_failure(self.request, _account_named(name), "password", cause)
        return super().form_invalid(form)


class LogoutPage(LogoutView):
    http_method_names = ["get", "post"]
    template_name = "accounts/logout.html"

    def post(self, request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.user.is_authenticated:
            sign_ins.audit_as_user("user.signed_out", request.user, address=address_of(request))
        return super().post(request, *args, **kwargs)


login_page = LoginPage.as_view()
logout_page = LogoutPage.as_view()


@page(PEOPLE)
def home(request: PageRequest) -> HttpResponse:
    return redirect("inbox" if request.caller.may_answer else "annotate")


@page(PEOPLE)
def check_access(request: PageRequest) -> HttpResponse:
    """A page calls this when its socket closes, to learn whether its user was signed out or removed."""
    return HttpResponse(status=204)


def _setup_token() -> str:
    return salted_hmac("sayso.setup", "", algorithm="sha256").hexdigest()[:40]


def setup_link() -> str:
    return settings.SAYSO_URL + reverse("setup", args=[_setup_token()])


def setup(request: HttpRequest, token: str) -> HttpResponse:
    if User.objects.exists() or not constant_time_compare(token, _setup_token()):
        used = Forbidden("This link has been used, or is not this server's. Sign in instead.")
        return refusal(request, used)
    form = FirstAdminForm(request.POST or None)
    if form.is_valid():
        try:
            user = create_first_admin(form.cleaned_data["username"], form.cleaned_data.get("password"))
        except Invalid as error:
            form.refuse(error)
        except Refused as error:
            return refusal(request, error)
        else:
            if not settings.SAYSO_PASSWORDS:
                open_session(request, user, "link", LINK_SESSION)
                return redirect("link_account")
            open_session(request, user, "password")
            return redirect("home")
    return render_form(request, "accounts/setup.html", form)


def _link_signer(user: User) -> signing.TimestampSigner:
    """Any later sign-in or new password changes the salt, so a link works once."""
    return signing.TimestampSigner(salt=f"sayso.sign_in_link {user.pk} {user.last_login} {user.password}")


def sign_in_link(user: User) -> str:
    return settings.SAYSO_URL + reverse("enter_by_link", args=[user.pk, _link_signer(user).sign("link")])


@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def enter_by_link(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    """Only the page's button uses the link up, so that a chat's preview of it does not."""
    user = User.objects.filter(pk=user_id, is_active=True).first()
    if user is None or not _is_valid_link(user, token):
        note_failure(request, user, "link", "the link is used, expired or wrong")
        return refusal(
            request, Forbidden("This link has been used or has expired. `sayso signin` makes one.")
        )
    if request.method != "POST":
        return render(request, "accounts/enter_by_link.html", {"account": user})
    sign_ins.extend_access(user, LINK_SESSION)
    open_session(request, user, "link", LINK_SESSION)
    return redirect("home")


def _is_valid_link(user: User, token: str) -> bool:
    try:
        _link_signer(user).unsign(token, max_age=timedelta(minutes=LINK_MINUTES))
    except signing.BadSignature:
        return False
    return True


def demo_link(user: User) -> str:
    return settings.SAYSO_URL + reverse("enter_demo", args=[user.pk, _links.make_token(user)])


def enter_demo(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    user = User.objects.filter(pk=user_id).first() if settings.SAYSO_DEMO else None
    if user and _links.check_token(user, token):
        open_session(request, user, "link")
    elif not request.user.is_authenticated:
        return refusal(request, Forbidden("This link has been used. Start `sayso demo` again for a new one."))
    return redirect("home")
