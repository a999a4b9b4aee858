from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.support.import_samples import ANSWER, QUESTION, chat, imported
from tests.support.runs import ask, external_run


def follow_up(admin, reviewer, session, text):
    run = external_run(admin, input=text, session_id=session.pk)
    schema = {"properties": {"pin": {"format": "password"}}}
    request = ask(run, tool_name="unlock", arguments={"pin": "907711"}, schema=schema)
    reviewer.api.post(f"/requests/{request.hitl_id}/answer", {"decision": "deny"})
    admin.api.post(f"/invocations/{run.pk}/finish", {"state": "completed", "output": "It stays **shut**."})


def test_runs_read_as_one_conversation(admin, reviewer, outsider):
    session = imported(reviewer, chat()).session
    follow_up(admin, reviewer, session, "Open <b>it</b>.")
    page = " ".join(reviewer.pages.get(f"/sessions/{session.pk}/").text.split())
    said = [QUESTION, "look_up(", ANSWER, "Open &lt;b&gt;it", "unlock(", "Denied by reviewer", "<strong>shut"]
    assert sorted(said, key=page.index) == said
    assert page.count(ANSWER) == 1
    assert "907711" not in page
    assert outsider.pages.get(f"/sessions/{session.pk}/").status_code == 404


def test_queries_do_not_grow_with_the_session(admin, reviewer):
    session = imported(reviewer, chat()).session
    reviewer.pages.get("/runs/")
    counts = []
    for more in (1, 22):
        for _ in range(more):
            follow_up(admin, reviewer, session, "Again.")
        with CaptureQueriesContext(connection) as queries:
            page = reviewer.pages.get(f"/sessions/{session.pk}/").text
        counts.append(len(queries))
    assert counts[0] == counts[1]
    assert "Later runs" in page
