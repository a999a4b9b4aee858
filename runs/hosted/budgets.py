"""Limits on what a run and its descendants spend together. At a limit, a person is asked."""

from collections.abc import Callable, Iterator, Mapping
from uuid import UUID

from django.db.models import Q

from runs.actions.control import unfinished_tree
from runs.actions.leases import park
from runs.actions.locks import lock
from runs.actions.requests import Question, mark_delivered, open_request
from runs.actions.runs import end_run
from runs.actions.scheduling import wake_run
from runs.models import HitlRequest, Invocation, State

Amounts = Mapping[str, float]

_UNITS = {
    "steps": "{:,.0f} steps",
    "tokens": "{:,.0f} tokens",
    "cost": "${:,.4g}",
    "seconds": "{:,.4g} s of work",
}


def may_take_step(run: Invocation, budget_of: Callable[[str], Amounts]) -> bool:
    """Check a locked run's budget and its ancestors'. If False, the run has been suspended or ended."""
    for owner, spent in _spending(run):
        allowance = budget_of(owner.agent)
        kept = owner.driver_state.get("budget", {})
        if asked := kept.get("asked"):
            hitl_request = owner.requests.get(hitl_id=asked)
            if hitl_request.is_pending:
                park(run)
                return False
            mark_delivered(hitl_request)
            if not hitl_request.is_approved:
                end_run(owner, State.ABORTED, error=_why_stopped(hitl_request))
                return False
            kept = _keep(owner, limits=kept["limits"] | hitl_request.metadata["limits"])
        raised = kept.get("limits", {})
        limits = {name: raised.get(name, amount) for name, amount in allowance.items()}
        if reached := [name for name, limit in limits.items() if spent[name] >= limit]:
            more = {name: allowance[name] for name in reached}
            _keep(owner, limits=raised, asked=_ask(owner, spent, limits, more).hitl_id)
            park(run)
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
        # The root's lock, which the caller has, covers the whole tree.
        yield run if run_id == run.id else Invocation.objects.get(id=run_id), spent


def _ask(owner: Invocation, spent: Amounts, limits: Amounts, more: Amounts) -> HitlRequest:
    def words(amounts: Amounts) -> str:
        return " and ".join(_UNITS[name].format(amounts[name]) for name in more)

    data = {
        "action": f"Let {owner.agent} go on past its budget of {words(limits)}",
        "details": f"It has used {words(spent)}. Approve to allow {words(more)} more; deny to end the run.",
    }
    metadata = {"budget": words(limits), "limits": {name: spent[name] + more[name] for name in more}}
    return open_request(owner, Question(hitl_type="confirm", data=data, metadata=metadata, wakes_alone=True))


def _keep(owner: Invocation, **budget: object) -> dict[str, object]:
    owner.driver_state["budget"] = budget
    owner.save(update_fields=["driver_state"])
    return budget


def _why_stopped(hitl_request: HitlRequest) -> str:
    by = f" by {hitl_request.resolved_by_name}" if hitl_request.resolved_by_id else ""
    budget = hitl_request.metadata["budget"]
    return f"Stopped at its budget of {budget}: going on was {hitl_request.outcome}{by}."


def wake_descendants(hitl_request: HitlRequest) -> None:
    """They wait on their ancestor's question, and have none of their own."""
    owner = hitl_request.invocation
    if owner.driver_state.get("budget", {}).get("asked") == hitl_request.hitl_id and not owner.has_ended:
        for run in list(unfinished_tree(owner))[1:]:
            wake_run(lock(run))


def forget_budget_question(run: Invocation) -> None:
    """So that a retried run asks afresh."""
    if (kept := run.driver_state.get("budget", {})).get("asked"):
        _keep(run, limits=kept["limits"])
