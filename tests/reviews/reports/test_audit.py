import csv
import io
import json

import pytest

from reviews.forms.rules import as_typed
from reviews.reports import audit as reports
from reviews.templatetags.reports import summarize_detail
from runs.actions.audit import audit
from runs.models import AuditEntry
from runs.protocol.errors import Forbidden
from runs.protocol.secrets import MASK
from tests.support.runs import ask, external_run
from tests.support.teams import add_rule, refund, say

LOGIN = {"properties": {"user": {"type": "string"}, "password": {"type": "string", "format": "password"}}}


def exported(admin, format, **filters):
    return b"".join(admin.pages.get(f"/audit/export.{format}", filters).streaming_content).decode("utf-8-sig")


def listed(admin, **filters):
    return [row["entry"].action for row in admin.pages.get("/audit/", filters).context["rows"]]


def test_an_edit_is_shown_with_who_and_before_and_after(admin, reviewer, agent):
    request = say(reviewer, ask(external_run(agent)), arguments=refund(48), reason="One lamp.")
    page = admin.pages.get("/audit/", {"actor": "reviewer"}).text
    assert "amount 480.0 → 48 · reason: One lamp." in page
    assert request.get_absolute_url() in page
    assert "<del" in admin.pages.get(f"/audit/{AuditEntry.objects.latest('pk').pk}/").text

    request.invocation.delete()
    page = admin.pages.get("/audit/", {"actor": "reviewer"}).text
    assert "One lamp." in page
    assert request.get_absolute_url() not in page


def test_a_changed_rule_is_summarised_by_the_condition_that_changed(admin):
    rule = add_rule(admin, "allow", ("order_id", "glob", "A-*"), ("amount", "gte", 0), ("amount", "lt", 50))
    typed = dict(as_typed(rule).lists()) | {"value": ["A-*", "0", "5000"], "save": ""}
    admin.pages.post(rule.get_absolute_url(), typed)
    assert "<summary>amount is under 50 → amount is under 5000</summary>" in admin.pages.get("/audit/").text


@pytest.mark.parametrize(
    ("before", "after", "summary"),
    [
        ("x" * 99 + " ssl=on", "x" * 99 + " ssl=off", f"a …{'x' * 14} ssl=on → …{'x' * 14} ssl=off"),
        (50, "50", 'a 50 → "50"'),
        ("b c", "b  c", 'a "b·c" → "b··c"'),
    ],
)
def test_the_two_sides_of_a_summary_differ(before, after, summary):
    assert summarize_detail({"before": {"a": before}, "after": {"a": after}}) == summary


def test_entries_are_filtered_and_paged(admin, reviewer, agent):
    add_rule(admin, "ask", approvals=2)
    request = say(reviewer, ask(external_run(agent)), reason="Checked the photo")
    say(admin, request)
    assert listed(admin, action="request") == ["request.answered", "request.voted"]
    assert listed(admin, action="request.voted", q="PHOTO") == ["request.voted"]
    assert listed(admin, run=request.invocation_id, actor="bot") == ["run.started"]
    day = request.created_at.date()
    assert listed(admin, action="rule", since=day, until="9999-12-31") == ["rule.created"]
    assert listed(admin, until="2001-01-01") == []

    for number in range(60):
        audit("note.made", number, by=admin.caller)
    older = admin.pages.get("/audit/", {"action": "note"}).context["older"]
    assert len(listed(admin, action="note", before=older)) == 10


@pytest.mark.parametrize("filters", [{"run": "x"}, {"since": "soon"}, {"q": "\x00"}, {"before": "-1"}])
def test_a_bad_filter_is_refused(admin, filters):
    assert [admin.pages.get(path, filters).status_code for path in ("/audit/", "/audit/export.csv")] == [
        422,
        422,
    ]


def test_exports_are_whole_safe_in_a_spreadsheet_and_audited(admin, monkeypatch):
    monkeypatch.setattr(reports, "BATCH", 2)
    subjects = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", 'plain, "quoted"\n=1']
    detail = {"text": "é\x00\ud800", "large": 10**30}
    for subject in subjects:
        audit("note.made", subject, by=admin.caller, **detail)

    rows = list(csv.DictReader(io.StringIO(exported(admin, "csv", action="note"))))
    assert [row["subject"] for row in rows] == [*(f"'{each}" for each in subjects[:-1]), subjects[-1]]
    assert json.loads(rows[0]["detail"]) == detail
    lines = [json.loads(line) for line in exported(admin, "jsonl", action="note").splitlines()]
    assert [(line["subject"], line["detail"]) for line in lines] == [(each, detail) for each in subjects]
    assert listed(admin, actor="owner")[:3] == ["audit.exported", "audit.exported", "note.made"]
    assert admin.pages.get(f"/audit/{lines[0]['id']}/").status_code == 200


def test_secrets_reach_neither_the_audit_nor_the_list_of_rules(admin, reviewer, agent):
    run = external_run(agent)
    call = {"tool_name": "login", "schema": LOGIN, "arguments": {"user": "ops", "password": "first-secret"}}
    edit = {"user": "ops", "password": "second-secret"}
    say(admin, ask(run, **call), arguments=edit, reason="Not first-secret but second-secret.", scope="always")
    assert ask(run, **call | {"arguments": edit}).via == "rule"
    say(reviewer, ask(run, "ask_user", schema=LOGIN), "respond", value={"password": "third-secret"})
    add_rule(admin, "ask", ("password", "in", ["first-secret"]), tool="login", approvals=2)
    say(reviewer, ask(run, **call), arguments=edit)

    pages = [reviewer.pages.get("/rules/"), reviewer.api.get("/rules"), admin.pages.get("/audit/")]
    for text in (exported(admin, "csv"), exported(admin, "jsonl"), *(page.text for page in pages)):
        assert MASK in text
        assert "-secret" not in text


def test_no_entry_can_be_changed_or_deleted(admin):
    entry = AuditEntry.objects.first()
    entries = admin.project.audit_entries
    for attempt in (entry.save, entry.delete, entries.all().delete, lambda: entries.update(actor="x")):
        with pytest.raises(Forbidden):
            attempt()
    admin.user.is_superuser = admin.user.is_staff = True
    admin.user.save()
    for verb in ("change", "delete"):
        assert (
            admin.pages.post(f"/admin/runs/auditentry/{entry.pk}/{verb}/", {"post": "yes"}).status_code == 403
        )


def test_only_the_projects_admins_read_it(admin, reviewer, outsider):
    detail = f"/audit/{admin.project.audit_entries.first().pk}/"
    for path in ("/audit/", "/audit/export.csv", detail):
        assert reviewer.pages.get(path).status_code == 403
    assert outsider.pages.get(detail).status_code == 404
    assert "owner" not in exported(outsider, "jsonl")
