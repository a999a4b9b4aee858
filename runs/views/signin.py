"""Signing in and out, and the links that a server prints."""

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.contrib.auth.views import LoginView, LogoutView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.crypto import constant_time_compare, salted_hmac

from runs.actions.members import create_first_admin
from runs.models.access import PEOPLE
from runs.protocol.errors import Forbidden, Invalid, Refused
from runs.views.account_forms import FirstAdminForm
from runs.views.errors import refusal
from runs.views.pages import PageRequest, page, render_form

BACKEND = "django.contrib.auth.backends.ModelBackend"

# Its tokens depend on the last sign-in, and so work once.
_links = PasswordResetTokenGenerator()


def _setup_token() -> str:
    return salted_hmac("sayso.setup", "", algorithm="sha256").hexdigest()[:40]


def setup_link() -> str:
    return settings.SAYSO_URL + reverse("setup", args=[_setup_token()])


def demo_link(user: User) -> str:
    return settings.SAYSO_URL + reverse("enter_demo", args=[user.pk, _links.make_token(user)])


@page(PEOPLE)
def home(request: PageRequest) -> HttpResponse:
    return redirect("inbox" if request.caller.may_answer else "annotate")


def setup(request: HttpRequest, token: str) -> HttpResponse:
    if User.objects.exists() or not constant_time_compare(token, _setup_token()):
        used = Forbidden("This link has been used, or is not this server's. Sign in instead.")
        return refusal(request, used)
    form = FirstAdminForm(request.POST or None)
    if form.is_valid():
        try:
            login(request, create_first_admin(**form.cleaned_data), BACKEND)
            return redirect("home")
        except Invalid as error:
            form.refuse(error)
        except Refused as error:
            return refusal(request, error)
    return render_form(request, "accounts/setup.html", form)


@page(PEOPLE)
def check_access(request: PageRequest) -> HttpResponse:
    """A page calls this when its socket closes, to learn whether its user was signed out or removed."""
    return HttpResponse(status=204)


def enter_demo(request: HttpRequest, user_id: int, token: str) -> HttpResponse:
    user = User.objects.filter(pk=user_id).first() if settings.SAYSO_DEMO else None
    if user and _links.check_token(user, token):
        login(request, user, BACKEND)
    elif not request.user.is_authenticated:
        return refusal(request, Forbidden("This link has been used. Start `sayso demo` again for a new one."))
    return redirect("home")


login_page = LoginView.as_view(
    template_name="accounts/login.html", extra_context={"has_users": User.objects.exists}
)
logout_page = LogoutView.as_view(http_method_names=["get", "post"], template_name="accounts/logout.html")
