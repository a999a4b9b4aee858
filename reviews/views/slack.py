"""The settings page for Slack: a member's own link, and for admins the connection and its errors."""

from importlib.resources import files

from django.conf import settings
from django.contrib import messages
from django.db.models import Count, Q
from django.http import HttpResponse
from django.shortcuts import redirect, render

from reviews.actions.quorum import answerers
from reviews.models.notifications import Target
from reviews.models.slack import SlackLink, SlackMessage
from reviews.notifications.slack import links
from reviews.notifications.slack.lease import current_connection
from runs.models import Project
from runs.models.access import ANSWERERS
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, page

FAILURES_SHOWN = 20


class LinkForm(Form):
    do = RawText()
    slack_user = RawText()


@page(ANSWERERS, methods=("GET", "POST"))
def slack(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return _show(request)
    posted = cleaned(LinkForm(request.POST))
    match posted["do"]:
        case "start":
            return _show(request, code=links.start_link(by=request.caller))
        case "confirm":
            links.confirm_link(posted["slack_user"], by=request.caller)
            messages.success(request, "Your clicks in Slack now count as your answers.")
        case "unlink":
            links.unlink(by=request.caller)
            messages.success(request, "No Slack user is linked to your account.")
        case _:
            raise Invalid("must be start, confirm or unlink", field="do")
    return redirect("slack")


def _show(request: PageRequest, code: str = "") -> HttpResponse:
    context = {
        "is_on": settings.SAYSO_SLACK,
        "connection": current_connection(),
        "link": SlackLink.objects.filter(user=request.user).first(),
        "waiting_code": links.waiting_code(request.user),
        "code": code,
    }
    for_admins = _for_admins(request.caller.project) if request.caller.is_admin else {}
    return render(request, "reviews/slack.html", context | for_admins)


def _for_admins(project: Project) -> Json:
    channels = project.targets.filter(kind=Target.Kind.SLACK).order_by("pk")
    unsent = Count(
        "slack_messages", filter=Q(slack_messages__is_watched=True, slack_messages__shown_version=0)
    )
    failed = SlackMessage.objects.filter(target__project=project).exclude(error="")
    return {
        "manifest": files("reviews.notifications.slack").joinpath("manifest.yaml").read_text(),
        "channels": channels.annotate(unsent=unsent),
        "failures": failed.select_related("target").order_by("-created_at")[:FAILURES_SHOWN],
        "people": answerers(project.pk).select_related("slack_link"),
    }
