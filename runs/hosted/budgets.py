"""Limits on what a run and its descendants spend together. At a limit, a person is asked."""

from collections.abc import Callable, Iterator, Mapping
from uuid import UUID

from django.db.models import Q

from runs.actions.control import unfinished_tree
from runs.actions.leases import suspend_locked
from runs.actions.locks import lock
from runs.actions.requests import Question, mark_delivered, open_request
from runs.actions.runs import end_run
from runs.actions.scheduling import wake_run
from runs.models import HitlRequest, Invocation, State
from runs.protocol import state_keys
from runs.protocol.answers import RequestType
from runs.protocol.strict_json import Json

Amounts = Mapping[str, float]

_UNITS = {
    "steps": "{:,.0f} steps",
    "tokens": "{:,.0f} tokens",
    "cost": "${:,.4g}",
    "seconds": "{:,.4g} s of work",
}


def may_take_step(run: Invocation, budget_of: Callable[[str], Amounts]) -> bool:
    """Suspend or end the run if its budget or an ancestor's is spent. Hold the run's lock."""
    for owner, spent in _spending(run):
        allowance = budget_of(owner.agent)
        stored = _budget(owner)
        if hitl_id := stored.get("asked"):
            hitl_request = owner.requests.get(hitl_id=hitl_id)
            if hitl_request.is_pending:
                suspend_locked(run)
                return False
            mark_delivered(hitl_request)
            if not hitl_request.is_approved:
                end_run(owner, State.ABORTED, error=_stop_reason(hitl_request))
                return False
            stored = _save_budget(owner, limits=stored["limits"] | hitl_request.metadata["limits"])
        raised = stored.get("limits", {})
        limits = {name: raised.get(name, amount) for name, amount in allowance.items()}
        if reached := [name for name, limit in limits.items() if spent[name] >= limit]:
            more = {name: allowance[name] for name in reached}
            _save_budget(owner, limits=raised, asked=_request_more(owner, spent, limits, more).hitl_id)
            suspend_locked(run)
            return False
    return True


def _spending(run: Invocation) -> Iterator[tuple[Invocation, Amounts]]:
    """The run and each ancestor, root first, with what its whole subtree has spent."""
    tree = Invocation.objects.filter(Q(id=run.tree_id) | Q(root_id=run.tree_id))
    rows = list(tree.values_list("id", "parent_id", "steps", "usage", "worked_seconds"))
    parents = {row[0]: row[1] for row in rows}

    def lineage(run_id: UUID | None) -> Iterator[UUID]:
        while run_id:
            yield run_id
            run_id = parents[run_id]

    totals: dict[UUID, dict[str, float]] = {run_id: dict.fromkeys(_UNITS, 0) for run_id in lineage(run.id)}
    for run_id, _, steps, usage, seconds in rows:
        tokens = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
        own = {"steps": steps, "tokens": tokens, "cost": usage.get("cost") or 0, "seconds": seconds}
        for ancestor in totals.keys() & lineage(run_id):
            totals[ancestor] = {name: total + own[name] for name, total in totals[ancestor].items()}
    for run_id, spent in reversed(totals.items()):
        # The caller holds the root's lock, which covers the whole tree.
        yield run if run_id == run.id else Invocation.objects.get(id=run_id), spent


def _request_more(owner: Invocation, spent: Amounts, limits: Amounts, more: Amounts) -> HitlRequest:
    def text(amounts: Amounts) -> str:
        return " and ".join(_UNITS[name].format(amounts[name]) for name in more)

    data = {
        "action": f"Let {owner.agent} go on past its budget of {text(limits)}",
        "details": f"It has used {text(spent)}. Approve to allow {text(more)} more; deny to end the run.",
    }
    metadata = {"budget": text(limits), "limits": {name: spent[name] + more[name] for name in more}}
    question = Question(hitl_type=RequestType.CONFIRM, data=data, metadata=metadata, wakes_alone=True)
    return open_request(owner, question)


def _budget(run: Invocation) -> Json:
    return run.driver_state.get(state_keys.BUDGET, {})


def _save_budget(owner: Invocation, **budget: object) -> Json:
    owner.driver_state[state_keys.BUDGET] = budget
    owner.save(update_fields=["driver_state"])
    return budget


def _stop_reason(hitl_request: HitlRequest) -> str:
    by = f" by {hitl_request.resolved_by_name}" if hitl_request.resolved_by_id else ""
    budget = hitl_request.metadata["budget"]
    return f"Stopped at its budget of {budget}: going on was {hitl_request.outcome}{by}."


def wake_descendants(hitl_request: HitlRequest) -> None:
    """Requeue the sub-agents that wait on an ancestor's budget request. Hold the run's lock."""
    owner = hitl_request.invocation
    if _budget(owner).get("asked") == hitl_request.hitl_id and not owner.has_ended:
        for run in list(unfinished_tree(owner))[1:]:
            wake_run(lock(run))


def forget_budget_question(run: Invocation) -> None:
    """Drop the open budget request, so that a retried run asks again. Hold the run's lock."""
    if (stored := _budget(run)).get("asked"):
        _save_budget(run, limits=stored["limits"])
