from runs.models import Driver, Invocation, State
from tests.support.forms import confirmed
from tests.support.run_page import block, child_of, finish, report, transcript
from tests.support.runs import external_run, fresh


def post(member, run, verb, **fields):
    url, headers = f"/runs/{run.id}/{verb}/", {"HX-Request": "true"}
    if verb == "abort" and member.caller.may_answer and member.project == run.project:
        return confirmed(member.pages, url, fields, headers=headers)
    return member.pages.post(url, fields, headers=headers)


def test_pause_resume_and_abort(agent, reviewer):
    run = external_run(agent)
    for verb, state in (("pause", "paused"), ("resume", "running"), ("abort", "aborted")):
        assert f'id="run-{verb}"' in reviewer.pages.get(run.get_absolute_url()).text
        assert post(reviewer, run, verb).status_code == 204
        assert fresh(run).state == state
    assert "Aborted by reviewer." in transcript(reviewer, run)
    assert post(reviewer, run, "pause").status_code == 409


def test_a_failed_hosted_run_offers_a_retry(agent, reviewer):
    run = external_run(agent)
    Invocation.objects.filter(id=run.id).update(driver=Driver.HOSTED)
    finish(run, State.FAILED, error="The model is down.")
    assert 'id="run-retry"' in reviewer.pages.get(run.get_absolute_url()).text
    post(reviewer, run, "retry")
    assert fresh(run).state == "queued"


def test_guidance_goes_to_one_agent_or_to_all(agent, reviewer):
    run = external_run(agent)
    report(run, block("s", "sub_agent"))
    legal = child_of(run, "legal", "s")
    assert 'value="legal"' in reviewer.pages.get(run.get_absolute_url()).text
    post(reviewer, run, "steer", text="Read\r\nslowly.", agent="legal")
    post(reviewer, run, "steer", text="Hurry.", agent="*")
    assert [each.text for each in legal.guidance.order_by("pk")] == ["Read\nslowly.", "Hurry."]
    assert [each.text for each in run.guidance.all()] == ["Hurry."]
    assert "billing, legal" in post(reviewer, run, "steer", text="Hi.", agent="nobody").text
    assert post(reviewer, run, "steer", text=" ").status_code == 422


def test_an_external_run_takes_no_follow_up(agent, reviewer):
    run = external_run(agent)
    finish(run)
    assert 'id="run-text"' not in reviewer.pages.get(run.get_absolute_url()).text
    assert post(reviewer, run, "follow-up", text="More.").status_code == 409


def test_annotators_and_outsiders_control_nothing(agent, annotator, outsider):
    run = external_run(agent)
    page = annotator.pages.get(run.get_absolute_url()).text
    assert "run-pause" not in page and 'id="run-text"' not in page
    for verb in ("pause", "resume", "abort", "retry", "steer", "follow-up"):
        assert post(annotator, run, verb, text="Hi.").status_code == 403
        assert post(outsider, run, verb, text="Hi.").status_code == 404
