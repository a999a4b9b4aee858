"""Past tool calls, as rules would see them."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from uuid import UUID

from django.db.models import QuerySet

from runs.models import HitlRequest, Invocation, Project, Status, Via
from runs.protocol.answers import Decision, RequestType
from runs.protocol.rules import Call, Terms, working_folder
from runs.protocol.strict_json import Json

LATEST = 2_000
_CALL_COLUMNS = ("hitl_id", "invocation", "agent", "tool_name", "original_arguments", "risk", "data")
_ANSWER_COLUMNS = ("status", "decision", "edited", "via", "resolved_by")


@dataclass(frozen=True)
class _Run:
    parent_id: UUID | None
    agent: str
    token_name: str


@dataclass(frozen=True)
class PastCall:
    request: HitlRequest
    call: Call

    @property
    def was_refused(self) -> bool:
        return was_refused(self.request)

    @property
    def was_approved(self) -> bool:
        return self.request.via in (Via.PERSON, Via.BULK) and self.request.outcome == "approved"


def was_refused(hitl_request: HitlRequest) -> bool:
    """A person did not let it run as the agent asked: they denied, edited, corrected or withdrew it."""
    if hitl_request.status == Status.CANCELLED:
        return hitl_request.decision == Decision.APPROVE and hitl_request.resolved_by_id is not None
    return hitl_request.via in (Via.PERSON, Via.BULK) and hitl_request.outcome != "approved"


def past_calls(requests: QuerySet[HitlRequest]) -> list[PastCall]:
    """The latest, newest first, with the arguments that the agent sent."""
    calls = requests.filter(hitl_type=RequestType.PERMISSION).only(*_CALL_COLUMNS, *_ANSWER_COLUMNS)
    latest = list(calls.order_by("-created_at")[:LATEST])
    runs = _runs_and_ancestors({hitl_request.invocation_id for hitl_request in latest})

    def as_call(hitl_request: HitlRequest) -> Call:
        run, delegators = runs.get(hitl_request.invocation_id), []
        token = run.token_name if run else ""
        while run := run and runs.get(run.parent_id):
            delegators.append(run.agent)
        arguments = hitl_request.original_arguments or {}
        cwd = working_folder(hitl_request.data)
        return Call(hitl_request.tool_name, arguments, hitl_request.agent, tuple(delegators), token, cwd)

    return [PastCall(hitl_request, as_call(hitl_request)) for hitl_request in latest]


def calls_of(project: Project, tool_glob: str) -> QuerySet[HitlRequest]:
    requests = HitlRequest.objects.filter(project=project)
    if tool_glob == "*":
        return requests
    is_pattern = set(tool_glob) & set("*?[")
    names = requests.values_list("tool_name", flat=True).distinct() if is_pattern else [tool_glob]
    return requests.filter(tool_name__in=[name for name in names if fnmatchcase(name, tool_glob)])


def recent_arguments(project: Project, tool_glob: str) -> list[Json]:
    """The arguments of a few recent calls, which show what the tools take."""
    calls = calls_of(project, tool_glob).filter(hitl_type=RequestType.PERMISSION).order_by("-created_at")
    return [each for each in calls.values_list("original_arguments", flat=True)[:20] if each]


def project_rule_terms(project: Project) -> list[Terms]:
    return [rule.terms for rule in project.rules.filter(session=None)]


def known_names(project: Project) -> dict[str, list[str]]:
    """Recent tool and agent names, for a form's suggestions."""
    latest = list(project.requests.order_by("-created_at").values_list("tool_name", "agent")[:LATEST])
    return {
        "known_tools": sorted({tool for tool, _ in latest if tool})[:200],
        "known_agents": sorted({agent for _, agent in latest})[:200],
    }


def _runs_and_ancestors(wanted: set[UUID]) -> dict[UUID | None, _Run]:
    found: dict[UUID | None, _Run] = {}
    while wanted:
        rows = Invocation.objects.filter(id__in=wanted).values_list("id", "parent_id", "agent", "token_name")
        runs = {run_id: _Run(parent_id, agent, token) for run_id, parent_id, agent, token in rows}
        found.update(runs.items())
        wanted = {run.parent_id for run in runs.values() if run.parent_id and run.parent_id not in found}
    return found
