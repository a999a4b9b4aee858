from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from reviews import hooks
from reviews.actions.groups import move_queue_up, save_queue
from reviews.actions.routing import assigned_to, reassign, remind_and_escalate
from reviews.models.groups import Assignment, Group, Queue
from runs.actions.members import remove_member
from runs.hooks import Hook
from runs.models import AuditEntry, HitlRequest
from runs.protocol.errors import Conflict, Forbidden, Invalid, NotFound
from runs.worker.sweep import expire_requests
from tests.support.forms import confirmed
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import add_group, add_rule, say


def add_queue(admin, name, **fields):
    return save_queue(Queue(name=name, **fields), by=admin.caller)


def work_of(member):
    return set(HitlRequest.objects.filter(assigned_to(member.user)))


@pytest.fixture
def wait(monkeypatch):
    """Move the clock on, and by default sweep."""

    def wait(minutes, sweep=True):
        later = timezone.now() + timedelta(minutes=minutes)
        monkeypatch.setattr(timezone, "now", lambda: later)
        if sweep:
            remind_and_escalate()
            expire_requests()

    return wait


def test_a_request_goes_to_the_first_queue_that_it_fits(admin, reviewer, agent):
    add_queue(admin, "Risky", min_risk=3)
    money = add_queue(admin, "Money", tool="ref*", agent="billing", group=add_group("support", reviewer))
    run = external_run(agent)
    risky, plain = ask(run, data={"risk_level": "critical"}), ask(run, data={"risk_level": "medium"})
    delegated = ask(external_run(agent, "helper", parent=run, root=run))
    assert [each.assignment.queue.name for each in (risky, plain, delegated)] == ["Risky", "Money", "Money"]
    assert work_of(reviewer) == {plain, delegated}
    assert not hasattr(ask(run, "ask_user"), "assignment")

    move_queue_up(money, by=admin.caller)
    assert ask(run, data={"risk_level": "high"}).assignment.queue == money


def test_a_reminder_then_escalation_then_expiry(admin, reviewer, teammate, agent, wait, monkeypatch):
    told = []
    hook = Hook()
    hook.connect(lambda request: told.append(str(request.assignment)))
    for name in ("request_reminded", "request_escalated"):
        monkeypatch.setattr(hooks, name, hook)
    groups = {"group": add_group("support", reviewer), "escalate_to": add_group("leads", teammate)}
    add_queue(admin, "All", remind_after=600, escalate_after=1200, expire_after=1800, **groups)
    request, answered = ask(external_run(agent)), say(reviewer, ask(external_run(agent)))
    wait(9)
    assert told == []
    wait(2)
    wait(1)
    assert told == ["support"]
    wait(10)
    assert (told, work_of(teammate), work_of(reviewer)) == (["support", "leads"], {request}, {answered})
    wait(10)
    seen = agent.api.get(f"/requests/{request.hitl_id}").json()
    assert (seen["status"], seen["answer"]) == ("expired", None)
    entries = AuditEntry.objects.filter(subject=request.hitl_id).order_by("pk")
    assert [each.action for each in entries] == ["request.reminded", "request.escalated", "request.expired"]
    assert not Assignment.objects.exclude(remind_at=None, escalate_at=None).exists()


@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_waiting_request_escalates_whatever_becomes_of_its_queue(admin, teammate, agent, wait, is_deleted):
    queue = add_queue(admin, "All", escalate_after=600, escalate_to=add_group("leads", teammate))
    request = ask(external_run(agent))
    if is_deleted:
        confirmed(admin.pages, f"/settings/queues/{queue.pk}/", {"delete": ""})
    else:
        assert admin.pages.post(f"/settings/queues/{queue.pk}/", QUEUE).status_code == 302
    wait(11)
    assert work_of(teammate) == {request}


def test_an_upgrade_keeps_the_escalations_of_waiting_requests(admin, teammate, agent, wait):
    add_queue(admin, "All", escalate_after=600, escalate_to=add_group("leads", teammate))
    request = ask(external_run(agent))
    Assignment.objects.update(escalate_to=None)
    import_module("reviews.migrations.0005_assignment_escalate_to").copy_from_queues(apps, None)
    wait(11)
    assert work_of(teammate) == {request}


def test_a_request_stays_with_its_approvers_if_the_next_group_has_none(
    admin, reviewer, teammate, agent, wait
):
    add_group("finance", reviewer)
    leads = add_group("leads", teammate)
    add_rule(admin, "ask", approvers="finance", name="Refunds")
    add_queue(admin, "All", escalate_after=600, escalate_to=leads)
    assert "escalates to “leads”, where nobody may approve" in admin.pages.get("/settings/queues/").text
    kept = ask(external_run(agent))
    wait(11)
    assert (work_of(reviewer), work_of(teammate)) == ({kept}, set())
    assert AuditEntry.objects.get(action="request.not_escalated").detail["reminded"] == "finance"

    leads.members.add(reviewer.user)
    assert "nobody to do it" not in admin.pages.get("/settings/queues/").text
    moved = ask(external_run(agent))
    wait(22)
    assert work_of(teammate) == {moved}


def test_the_earliest_deadline_holds_even_before_the_sweep(admin, reviewer, agent, wait):
    add_queue(admin, "All", expire_after=1800)
    add_rule(admin, "ask", expires_in=60)
    request = ask(external_run(agent), expires_in=3600)
    wait(2, sweep=False)
    with pytest.raises(Conflict, match="expired"):
        say(reviewer, request)
    assert fresh(request).status == "expired"


def test_reassigning_moves_the_work_but_bars_nobody(admin, reviewer, teammate, annotator, outsider, agent):
    support, request = add_group("support", reviewer), ask(external_run(agent))
    reassign(request, by=teammate.caller, group=support)
    assert work_of(reviewer) == {request}
    reassign(request, by=reviewer.caller, user=teammate.user)
    assert (work_of(reviewer), work_of(teammate)) == (set(), {request})
    detail = AuditEntry.objects.latest("pk").detail
    assert (detail["was"], detail["to"]) == ("support", "teammate")

    for refusal, options in [
        (Invalid, {"by": admin.caller, "user": annotator.user}),
        (Invalid, {"by": admin.caller, "group": add_group("theirs", outsider)}),
        (Forbidden, {"by": agent.caller}),
        (NotFound, {"by": outsider.caller}),
    ]:
        with pytest.raises(refusal):
            reassign(request, **options)
    assert say(reviewer, request).is_approved
    with pytest.raises(Conflict):
        reassign(request, by=admin.caller)


def test_a_removed_member_leaves_groups_assignments_and_votes(admin, reviewer, agent):
    group = add_group("support", reviewer)
    add_rule(admin, "ask", approvals=2)
    request = reassign(say(reviewer, ask(external_run(agent))), by=admin.caller, user=reviewer.user)
    remove_member(reviewer.user.memberships.get(), by=admin.caller)
    assert (group.members.count(), work_of(reviewer), fresh(request).approvals_given) == (0, set(), 0)


QUEUE = {"name": "Money", "agent": "*", "tool": "refund", "min_risk": "0"}


def test_groups_and_queues_are_managed_on_their_page(admin, reviewer, agent):
    assert "No queues yet" in admin.pages.get("/settings/queues/").text
    admin.pages.post("/settings/queues/", {"name": "leads", "members": ["reviewer"]})
    assert "exists" in admin.pages.post("/settings/queues/", {"name": "Leads"}).text
    leads = Group.objects.get()
    typed = QUEUE | {"remind_after": "90s", "escalate_after": "1.5 Hours", "escalate_to": leads.pk}
    admin.pages.post("/settings/queues/new/", typed)
    queue = Queue.objects.get()
    ask(external_run(agent))
    page = admin.pages.get("/settings/queues/").text
    assert "Escalate to leads after 90 min" in page
    assert "1 waiting in Money" in page
    assert 'value="90 s"' in admin.pages.get(f"/settings/queues/{queue.pk}/").text

    assert admin.pages.post(f"/settings/queues/groups/{leads.pk}/", {"delete": ""}).status_code == 409
    admin.pages.post(f"/settings/queues/groups/{leads.pk}/", {"members": ["owner"]})
    assert leads.members.get() == admin.user
    admin.pages.post(f"/settings/queues/{queue.pk}/", QUEUE | {"expire_after": "2 d"})
    assert (fresh(queue).expire_after, fresh(queue).escalate_to) == (172_800, None)
    confirmed(admin.pages, f"/settings/queues/{queue.pk}/", {"delete": ""})
    assert (Queue.objects.count(), HitlRequest.objects.get().status) == (0, "pending")
    assert "waiting request" in admin.pages.post(f"/settings/queues/groups/{leads.pk}/", {"delete": ""}).text
    say(admin, HitlRequest.objects.get())
    confirmed(admin.pages, f"/settings/queues/groups/{leads.pk}/", {"delete": ""})
    assert not Group.objects.exists()


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"name": "Taken"}, "name"),
        ({"tool": "a\x00"}, "tool"),
        ({"remind_after": "soon"}, "remind_after"),
        ({"expire_after": "999 d"}, "expire_after"),
        ({"remind_after": "2 h", "expire_after": "1 h"}, "expire_after"),
        ({"escalate_after": "1 h"}, "escalate_to"),
        ({"group": "999999"}, "group"),
    ],
)
def test_an_invalid_queue_is_refused_at_its_field(admin, change, field):
    add_queue(admin, "Taken")
    response = admin.pages.post("/settings/queues/new/", QUEUE | change)
    assert (response.status_code, list(response.context["form"].errors)) == (422, [field])


def test_only_the_projects_admins_reach_its_queues(admin, reviewer, outsider):
    path = f"/settings/queues/{add_queue(admin, 'All').pk}/"
    assert [each.pages.post(path, {"delete": ""}).status_code for each in (reviewer, outsider)] == [403, 404]
