from django import template

from runs.hosted import registry
from runs.models import Driver, HitlRequest

register = template.Library()


@register.filter
def can_teach(asked: HitlRequest) -> bool:
    """A person corrected an agent that has a long-term memory."""
    agent = registry.find(asked.agent) if asked.invocation.driver == Driver.HOSTED else None
    is_correction = asked.outcome in ("edited", "denied", "replied") and asked.resolved_by_id is not None
    return bool(agent and agent.memory and is_correction)
