from django import template
from django.http import QueryDict

from reviews.inbox import plan_editor
from runs.models import HitlRequest
from runs.protocol import plans
from runs.protocol.strict_json import Json

register = template.Library()


@register.simple_tag
def plan_view(asked: HitlRequest) -> Json:
    """Marked against the proposal if a reviewer has edited it, and otherwise against the plan before."""
    tasks, proposed = asked.arguments["tasks"], asked.original_arguments["tasks"]
    before = proposed if tasks != proposed else asked.metadata["previous"] or tasks
    return {
        "graph": plan_editor.draw(tasks, asked.metadata["finished"]),
        "rows": plans.difference(before, tasks),
    }


@register.simple_tag
def plan_fields(asked: HitlRequest, posted: QueryDict | None) -> Json:
    name = plan_editor.prefix_of(asked)
    tasks = (
        plan_editor.read_tasks(asked, posted)
        if posted and f"{name}-item" in posted
        else asked.arguments["tasks"]
    )
    return {"name": name, "tasks": tasks, "agents": [*asked.metadata["agents"], plans.HUMAN]}
