"""A team's prompt and tools, and the request to approve its plan."""

from runs.actions.requests import Question, open_request
from runs.agent.arguments import Parameters
from runs.agent.team import Team
from runs.agent.tools import Tool
from runs.conversation.history import Exchange
from runs.hosted import registry
from runs.hosted.prompts import Offer, offer_for
from runs.hosted.teams.tasks import Progress
from runs.models import HitlRequest, Invocation
from runs.protocol import plans, state_keys
from runs.protocol.answers import Decision, RequestType
from runs.protocol.state_keys import TeamStage
from runs.protocol.strict_json import Json

ROUTE, PROPOSE = "route", "propose_plan"

_LEADING = """\
You lead a team, and do no work yourself. Its agents are:
{roster}

If one agent can reach the goal alone, call route. Otherwise call propose_plan; a person reviews the \
plan, and tasks that do not depend on each other run side by side. An agent sees only its task, the goal \
and the results of the tasks that it depends on. When the results are in, reply with the final answer. \
Say plainly what failed or was not done."""
_SUMMING_UP = (
    "Your team has worked on the goal. Reply with the final answer. Say plainly what failed or was not done."
)


def offer(team: Team, run: Invocation, exchanges: list[Exchange]) -> Offer:
    progress, names = Progress.of(run), team.sub_agent_names
    system = offer_for(team, run, run.steps + 1, exchanges).system
    if not may_plan(team, progress):
        return Offer(f"{system}\n\n{_SUMMING_UP}", {})
    members = filter(None, map(registry.find, names))
    roster = "\n".join(f"- {each.name}: {each.description or each.instructions[:200]}" for each in members)
    tools = {PROPOSE: _tool(PROPOSE, "Split the goal into tasks for the team.", plans.plan_schema(names))}
    # A route is not reviewed, so it must not replace a plan that failed or was sent back.
    if not progress.tasks and not progress.plans:
        fields = {
            "agent": {"type": "string", "enum": names},
            "task": {"type": "string"},
            "reason": {"type": "string"},
        }
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        tools[ROUTE] = _tool(ROUTE, "Hand the whole goal to one agent, and say why that one.", schema)
    return Offer(f"{system}\n\n{_LEADING.format(roster=roster)}", tools)


def may_plan(team: Team, progress: Progress) -> bool:
    return team.fixed_plan is None and not (progress.failure and progress.replans >= team.max_replans)


def ask_for_approval(team: Team, run: Invocation, progress: Progress, plan: Json) -> None:
    count, call = len(plan["tasks"]), progress.call or {}
    what = "new plan" if progress.tasks else "plan"
    message = f"Approve {what}: {plan['summary'] or run.title} ({count} task{'s' * (count > 1)})"
    metadata = {
        "agents": team.sub_agent_names,
        "finished": progress.finished_tasks,
        "previous": progress.tasks,
        "failure": progress.failure,
    }
    question = Question(
        hitl_type=RequestType.PLAN,
        data={"message": message},
        metadata=metadata,
        arguments=plan,
        schema=plans.plan_schema(),
        decisions=[Decision.APPROVE, Decision.DENY, Decision.RESPOND]
        if call
        else [Decision.APPROVE, Decision.DENY],
        tool_name=call.get("name", ""),
        tool_call_id=call.get("id", ""),
        block_id=call.get("block", ""),
        message=run.messages.get(index=call["index"]) if call else None,
        wakes_alone=True,
    )
    progress.stage, progress.tasks = TeamStage.APPROVING, plan["tasks"]
    progress.asked = str(open_request(run, question).id)


def is_team_plan(hitl_request: HitlRequest) -> bool:
    """The type alone is not proof: any agent may use its name, with data of any shape."""
    is_team = (
        hitl_request.hitl_type == RequestType.PLAN and state_keys.TEAM in hitl_request.invocation.driver_state
    )
    return is_team and hitl_request.editable


def check_plan_edit(hitl_request: HitlRequest, arguments: Json) -> Json | None:
    if not is_team_plan(hitl_request):
        return None
    return plans.check_plan(arguments, hitl_request.metadata["agents"], hitl_request.metadata["finished"])


def _tool(name: str, description: str, schema: Json) -> Tool:
    return Tool(name=name, description=description, parameters=Parameters(schema), kind="delegate")
