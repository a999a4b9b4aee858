"""`{% load inbox %}`: tags for a team's plan, and for the link that saves a lesson."""

from django import template
from django.http import QueryDict

from reviews.inbox import plan_editor
from runs.hosted import registry
from runs.models import Driver, HitlRequest
from runs.protocol import plans
from runs.protocol.strict_json import Json

register = template.Library()


@register.simple_tag
def plan_view(hitl_request: HitlRequest) -> Json:
    """The plan, compared with the proposal if a reviewer edited it, and otherwise with the last plan."""
    tasks, proposed = hitl_request.arguments["tasks"], hitl_request.original_arguments["tasks"]
    before = proposed if tasks != proposed else hitl_request.metadata["previous"] or tasks
    graph = plan_editor.layout_graph(tasks, hitl_request.metadata["finished"])
    return {"graph": graph, "rows": plans.difference(before, tasks)}


@register.simple_tag
def plan_fields(hitl_request: HitlRequest, posted: QueryDict | None) -> Json:
    name = plan_editor.prefix_of(hitl_request)
    tasks = hitl_request.arguments["tasks"]
    if posted and f"{name}-item" in posted:
        tasks = plan_editor.read_tasks(hitl_request, posted)
    return {"name": name, "tasks": tasks, "agents": [*hitl_request.metadata["agents"], plans.HUMAN]}


@register.filter
def can_teach(hitl_request: HitlRequest) -> bool:
    """Whether a person corrected an agent that has a long-term memory."""
    agent = registry.find(hitl_request.agent) if hitl_request.invocation.driver == Driver.HOSTED else None
    is_correction = hitl_request.outcome in ("edited", "denied", "replied")
    return bool(agent and agent.memory and is_correction and hitl_request.resolved_by_id)
