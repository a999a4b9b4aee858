"""Where other parts of Sayso add to a request's page."""

from collections.abc import Callable
from dataclasses import dataclass

from django.http import QueryDict

from reviews.inbox.plan_editor import read_plan
from runs.hosted.teams.planning import is_team_plan
from runs.models import HitlRequest
from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class Editor:
    """Shows and edits the arguments of one `hitl_type`, in place of the typed fields.

    Both templates get the request as `asked`. `edit_template` also gets `posted`, the POST of a refused
    edit. `read` turns a POST into the new arguments, or raises `Invalid`. Any agent may use the type's
    name, so `applies` says whether a request has the expected shape.
    """

    view_template: str
    edit_template: str
    read: Callable[[HitlRequest, QueryDict], Json]
    applies: Callable[[HitlRequest], bool] = lambda _: True


PLAN_EDITOR = Editor("plans/view.html", "plans/edit.html", read_plan, applies=is_team_plan)
