from django import template
from django.http import QueryDict

from reviews.inbox import plan_editor
from runs.models import HitlRequest
from runs.protocol import plans
from runs.protocol.strict_json import Json

register = template.Library()


@register.simple_tag
def plan_view(hitl_request: HitlRequest) -> Json:
    """Marked against the proposal if a reviewer has edited it, and otherwise against the plan before."""
    tasks, proposed = hitl_request.arguments["tasks"], hitl_request.original_arguments["tasks"]
    before = proposed if tasks != proposed else hitl_request.metadata["previous"] or tasks
    return {
        "graph": plan_editor.draw(tasks, hitl_request.metadata["finished"]),
        "rows": plans.difference(before, tasks),
    }


@register.simple_tag
def plan_fields(hitl_request: HitlRequest, posted: QueryDict | None) -> Json:
    name = plan_editor.prefix_of(hitl_request)
    tasks = (
        plan_editor.read_tasks(hitl_request, posted)
        if posted and f"{name}-item" in posted
        else hitl_request.arguments["tasks"]
    )
    return {"name": name, "tasks": tasks, "agents": [*hitl_request.metadata["agents"], plans.HUMAN]}
