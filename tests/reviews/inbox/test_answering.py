import json
from datetime import timedelta

import pytest
from django.utils import timezone

from runs.models import HitlRequest, Rule
from runs.protocol.answers import NOT_ALLOWED_HERE
from tests.support.forms import fields_of
from tests.support.inbox import get, post, press, shown, words
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import add_group, add_rule, refund, say

CLAIM = {"type": "object", "properties": {"weight": {"type": "number"}}, "required": ["weight"]}


@pytest.fixture
def run(agent):
    return external_run(agent)


def test_approving_opens_the_next_request(reviewer, run):
    first, second = ask(run), ask(run)
    response = press(reviewer, first, "approve", note="Fine.")
    assert (fresh(first).outcome, fresh(first).reason) == ("approved", "Fine.")
    assert shown(response) == str(second.id)
    assert response["HX-Push-Url"] == second.get_absolute_url()


def test_approve_ignores_an_edit_that_was_put_aside(reviewer, run):
    request = ask(run)
    press(reviewer, request, "approve", {"amount": "1"})
    assert fresh(request).arguments == refund(480)


def test_an_edit_changes_only_what_was_touched(reviewer, run):
    arguments = {"id": 2**70, "body": "a\r\nb", "nul": "a\0\ud800", "none": None, "amount": 480.0}
    request = ask(run, tool_name="pay", arguments=arguments)
    press(reviewer, request, "edit", {"amount": "129.50"})
    assert json.dumps(fresh(request).arguments) == json.dumps(arguments | {"amount": 129.5})


def test_an_edit_of_nothing_is_a_plain_approval(reviewer, run):
    request = ask(run)
    press(reviewer, request, "edit")
    assert fresh(request).outcome == "approved"


@pytest.mark.parametrize(("typed", "cause"), [("-3", "minimum of 0"), ("lots", "must be a number")])
def test_a_bad_edit_is_refused_at_its_field_and_the_draft_stays(reviewer, run, typed, cause):
    request = ask(run)
    response = press(reviewer, request, "edit", {"amount": typed}, note="Lamp only.")
    assert (response.status_code, fresh(request).status) == (422, "pending")
    assert cause in words(response)
    assert 'data-mode="edit"' in response.text
    assert 'aria-invalid="true"' in response.text
    assert {typed, "Lamp only."} <= {values[0] for values in fields_of(response.text).values()}


def test_an_edit_that_a_rule_denies_names_the_rule(admin, reviewer, run):
    add_rule(admin, "deny", ("amount", "gt", 1000), name="Never over 1000")
    response = press(reviewer, ask(run), "edit", {"amount": "4000"})
    assert response.status_code == 422
    assert "Never over 1000" in words(response).partition("Not sent.")[2]


@pytest.mark.parametrize(
    ("do", "typed", "reason"),
    [
        ("deny", "30 days have passed", "30 days have passed"),
        ("deny", "2", "wrong tool"),
        ("deny:1", "too much", "wrong arguments: too much"),
        ("deny:5", "", NOT_ALLOWED_HERE),
        ("deny", "", ""),
    ],
)
def test_a_denial_takes_a_reason_typed_or_picked(reviewer, run, do, typed, reason):
    request = ask(run)
    press(reviewer, request, do, denial=typed)
    assert (fresh(request).outcome, fresh(request).reason) == ("denied", reason)


def test_a_reply_cannot_be_blank(reviewer, run):
    request = ask(run)
    assert "A reply cannot be blank" in words(press(reviewer, request, "reply", reply=" "))
    press(reviewer, request, "reply", reply="Ask for\r\na photo.")
    assert fresh(request).value == "Ask for\na photo."


def test_an_option_gives_its_own_value(reviewer, run):
    request = ask(run, "ask_user", data={"options": ["Home", {"label": "Office", "value": 7}]})
    assert press(reviewer, request, "option:3").status_code == 422
    press(reviewer, request, "option:2")
    assert fresh(request).value == 7


def test_a_form_gives_typed_values(reviewer, run):
    request = ask(run, "ask_user", schema=CLAIM)
    assert "is required" in words(press(reviewer, request, "form"))
    press(reviewer, request, "form", {"weight": "2.5"})
    assert fresh(request).value == {"weight": 2.5}


def test_only_what_the_agent_can_honour_is_offered_or_taken(reviewer, run):
    request = ask(run, decisions=["approve", "deny"], editable=False)
    page = get(reviewer, request.get_absolute_url())
    assert "Edit" not in words(page)
    assert "Reply" not in words(page)
    assert [press(reviewer, request, do, reply="x").status_code for do in ("edit", "reply", "")] == [422] * 3


@pytest.mark.parametrize("amount", ["100", "not a number"])
def test_a_late_answer_is_told_who_decided(reviewer, teammate, run, amount):
    request = ask(run)
    page = get(reviewer, request.get_absolute_url())
    say(teammate, request, "deny", reason="Too much.")
    response = press(reviewer, request, "edit", {"amount": amount}, page)
    assert (response.status_code, response.text) == (409, "teammate already denied this request: “Too much.”")
    assert "teammate already denied" in words(get(reviewer, f"/inbox/{request.id}/status/", revision=0))


def test_an_answer_after_the_deadline_is_refused(reviewer, run):
    request = ask(run, expires_in=60)
    page = get(reviewer, request.get_absolute_url())
    HitlRequest.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    assert press(reviewer, request, "approve", page=page).status_code == 409
    assert fresh(request).status == "expired"


def test_nobody_approves_arguments_edited_since_they_looked(admin, reviewer, teammate, run):
    add_rule(admin, "ask", approvals=2)
    request = ask(run)
    page = get(reviewer, request.get_absolute_url())
    say(teammate, request, arguments=refund(4000), reason="A typo?")
    assert press(reviewer, request, "approve", page=page).status_code == 409
    assert "teammate edited this request" in words(get(reviewer, f"/inbox/{request.id}/status/", revision=0))
    again = words(get(reviewer, request.get_absolute_url()))
    assert "480.00 → 4000" in again
    assert "1 of 2 approvals ✓ teammate" in again
    press(reviewer, request, "approve")
    assert fresh(request).outcome == "edited"


def test_a_vote_moves_on_and_says_that_more_are_due(admin, reviewer, run):
    add_rule(admin, "ask", approvals=2)
    response = press(reviewer, ask(run), "approve")
    assert shown(response) is None
    assert "1 of 2 approvals" in words(response)


def test_someone_outside_the_group_is_told_before_and_after(admin, reviewer, run):
    add_group("leads", admin)
    add_rule(admin, "ask", approvers="leads")
    request = ask(run)
    assert "Only members of “leads”" in words(get(reviewer, request.get_absolute_url()))
    assert press(reviewer, request, "approve").status_code == 403


def test_a_scope_shows_the_rule_that_it_creates(admin, reviewer, run):
    request = ask(run)
    page = words(get(reviewer, request.get_absolute_url()))
    assert "Always allow" not in page
    assert "Always allow" in words(get(admin, request.get_absolute_url()))
    assert press(reviewer, request, "always").status_code == 403
    press(reviewer, request, "session")
    assert Rule.objects.get().sentence in page
    assert Rule.objects.get().when


def test_a_scope_can_be_widened(admin, run):
    press(admin, ask(run), "always", any_arguments="on")
    assert ask(run, arguments=refund(1)).via == "rule"


def test_the_panel_answers_in_place_and_is_read_only_for_annotators(reviewer, annotator, run):
    request = ask(run)
    assert "<form" not in get(annotator, f"/inbox/{request.id}/panel/").text
    assert f"/inbox/{request.id}/answer/?panel=1" in get(reviewer, f"/inbox/{request.id}/panel/").text
    response = post(reviewer, f"/inbox/{request.id}/answer/?panel=1", {"do": "approve", "revision": 0})
    assert "Approved by reviewer" in words(response)
    assert 'class="inbox-panel"' in response.text


@pytest.mark.parametrize("route", ["answer", "skip", "claim", "withdraw", "comments", "assign"])
def test_only_the_projects_reviewers_act(annotator, outsider, run, route):
    path = f"/inbox/{ask(run).id}/{route}/"
    data = {"do": "approve", "revision": 0, "comment": "x"}
    assert [post(each, path, data).status_code for each in (annotator, outsider)] == [403, 404]


def test_an_answer_must_be_posted_and_name_its_revision(reviewer, run):
    request = ask(run)
    assert get(reviewer, f"/inbox/{request.id}/answer/", do="approve", revision=0).status_code == 405
    assert post(reviewer, f"/inbox/{request.id}/answer/", {"do": "approve"}).status_code == 422
    assert fresh(request).is_pending
