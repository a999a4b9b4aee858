import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from runs.actions.members import set_role
from runs.actions.messages import store_prompt
from runs.admin.site import site
from runs.models import AuditEntry, Invocation, ModelCall
from tests.support.import_samples import chat, imported
from tests.support.people import Member
from tests.support.runs import ask, external_run, fresh

SECRET = "hunter22"
MODELS = {f"/admin/{model._meta.app_label}/{model._meta.model_name}/": model for model in site._registry}


def fill(member, number=0):
    """A row in most tables, with text that is hard to store or show."""
    done = imported(member, chat(f"<b>Odd</b> \ud800 \x00 {number}"))
    ModelCall.objects.create(invocation=done, step=1, prompt=store_prompt(member.project.pk, "", []))
    member.api.post("/annotations", {"invocation_id": str(done.pk), "label": "good"})
    member.api.post("/rules", {"tool": f"tool{number}", "effect": "deny"})
    run, schema = external_run(member), {"properties": {"key": {"writeOnly": True}}}
    member.api.post(f"/invocations/{run.pk}/events", {"events": [{"block_id": "b", "data": {"key": SECRET}}]})
    request = ask(run, tool_name="open", arguments={"key": SECRET}, schema=schema)
    member.api.post(
        f"/requests/{request.hitl_id}/answer", {"decision": "approve", "arguments": {"key": SECRET * 2}}
    )


def rows(member, path, **query):
    response = member.pages.get(path, query)
    assert response.status_code == 200, path
    return list(response.context["cl"].result_list)


def test_it_takes_the_products_sign_in_and_an_admins_role(admin, reviewer):
    assert (
        Client().get("/admin/runs/event/", follow=True).redirect_chain[-1][0]
        == "/login/?next=/admin/runs/event/"
    )
    assert reviewer.pages.get("/admin/runs/invocation/", follow=True).status_code == 403
    index = admin.pages.get("/admin/").text
    wanted = ("project", "session", "invocation", "block", "event", "message", "hitlrequest", "auditentry")
    assert all(f"/admin/runs/{name}/" in index for name in wanted)


@pytest.mark.slow
def test_every_record_opens_for_its_own_admin_alone_and_cannot_be_changed(admin, outsider):
    fill(admin)
    set_role(outsider.user, "reviewer", by=admin.caller)
    for path, model in MODELS.items():
        mine = rows(admin, path)
        assert not set(mine) & set(rows(outsider, path, project="default") + rows(outsider, path))
        for query in ("odd", "7", str(Invocation.objects.first().pk), "\x00"):
            assert admin.pages.get(path, {"q": query}).status_code == 200
        assert admin.pages.get(f"{path}add/").status_code == 403
        for row in {*mine[:2], *mine[-1:]}:
            page = admin.pages.get(f"{path}{row.pk}/change/")
            assert page.status_code == 200
            assert SECRET not in page.text and "<b>Odd" not in page.text
            assert outsider.pages.get(f"{path}{row.pk}/change/").status_code == 302
            for verb in ("change", "delete"):
                assert admin.pages.post(f"{path}{row.pk}/{verb}/", {"post": "yes"}).status_code == 403
            admin.pages.post(path, {"action": "delete_selected", "_selected_action": row.pk, "post": "yes"})
            assert model.objects.filter(pk=row.pk).exists()


def test_a_superuser_sees_every_project(admin, outsider):
    runs = {external_run(admin), external_run(outsider)}
    root = Member("root", "annotator")
    root.user.is_superuser = True
    root.user.save()
    assert set(rows(root, "/admin/runs/invocation/")) == runs
    assert len(rows(root, "/admin/runs/invocation/", project="elsewhere")) == 1


def test_search_and_filters(admin):
    done, running = imported(admin, chat()), external_run(admin)
    path = "/admin/runs/invocation/"
    assert rows(admin, path, q="monday") == rows(admin, path, q=done.session_id) == [done]
    assert rows(admin, path, q="billing") == rows(admin, path, state__exact="running") == [running]
    assert rows(admin, path, session=done.session_id) == [done]
    assert len(rows(admin, "/admin/runs/message/", q=done.pk)) == 5
    assert admin.pages.get("/admin/runs/hitlrequest/?arguments__contains=hunter").status_code == 400
    assert admin.pages.get(f"{path}?state__exact=%00").status_code == 400


def test_queries_do_not_grow_with_the_rows(admin):
    def count(path):
        with CaptureQueriesContext(connection) as queries:
            rows(admin, path)
        return len(queries)

    fill(admin)
    admin.pages.get("/admin/")
    few = {path: count(path) for path in MODELS}
    for number in range(1, 4):
        fill(admin, number)
    assert {path: count(path) for path in MODELS} == few


@pytest.mark.parametrize(("action", "state"), [("abort", "aborted"), ("retry", "queued")])
def test_actions_on_runs_are_the_products_own(admin, outsider, action, state):
    run, unfit, foreign = external_run(admin), imported(admin, chat()), external_run(outsider)
    if action == "retry":
        Invocation.objects.filter(pk=run.pk).update(driver="hosted", state="failed")
    form = {"action": action, "_selected_action": [run.pk, unfit.pk, foreign.pk]}
    assert " 1 of 2." in admin.pages.post("/admin/runs/invocation/", form, follow=True).text
    assert [fresh(each).state for each in (run, unfit, foreign)] == [state, "completed", "running"]
    assert AuditEntry.objects.filter(invocation_id=run.pk).latest("pk").action in (
        "run.aborted",
        "run.retried",
    )


def test_cancelling_a_request(admin):
    request = ask(external_run(admin))
    admin.pages.post("/admin/runs/hitlrequest/", {"action": "cancel", "_selected_action": request.pk})
    assert (fresh(request).status, fresh(request).resolved_by) == ("cancelled", admin.user)
