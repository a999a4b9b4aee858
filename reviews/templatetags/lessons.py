from django import template

from runs.hosted import registry
from runs.models import Driver, HitlRequest

register = template.Library()


@register.filter
def can_teach(hitl_request: HitlRequest) -> bool:
    """A person corrected an agent that has a long-term memory."""
    agent = registry.find(hitl_request.agent) if hitl_request.invocation.driver == Driver.HOSTED else None
    is_correction = (
        hitl_request.outcome in ("edited", "denied", "replied") and hitl_request.resolved_by_id is not None
    )
    return bool(agent and agent.memory and is_correction)
