import html
import re
from datetime import UTC, datetime

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from runs.agent import Agent
from runs.models import Invocation
from runs.views import run_list
from tests.support.agents import host
from tests.support.import_samples import SAMPLES, chat, imported
from tests.support.runs import ask, external_run


def listed(member, query=""):
    response = member.pages.get(f"/runs/?{query}")
    assert response.status_code == 200, response.text
    return re.findall('<tbody id="run-(.*?)"', response.text)


def ids(*runs):
    return [str(run.pk) for run in runs]


def test_each_filter_narrows_the_list(admin, agent, outsider):
    old = imported(admin, SAMPLES["tau-bench"])
    Invocation.objects.filter(pk=old.pk).update(created_at=datetime(2025, 3, 4, 23, 30, tzinfo=UTC))
    edited = external_run(agent, metadata={"customer": {"tier": "gold"}, "tags": ["eu", "vip"], "paid": True})
    edit = {"decision": "approve", "arguments": {"order_id": "A-1042", "amount": 1}}
    admin.api.post(f"/requests/{ask(edited).hitl_id}/answer", edit)
    admin.api.post("/annotations", {"invocation_id": str(old.pk), "label": "bad"})
    waiting = external_run(agent, agent="ops")
    ask(waiting, "confirm", data={"action": "Restart"})
    external_run(outsider)
    expected = {
        "": [waiting, edited, old],
        "state=suspended": [waiting],
        "agent=billing&state=": [edited],
        "tool=look_up": [old],
        "tool=refund": [edited],
        "decision=edited": [edited],
        "decision=approved": [],
        "decision=pending": [waiting],
        "label=bad": [old],
        "driver=imported": [old],
        "metadata=customer.tier=gold&metadata=tags=vip&metadata=paid=true": [edited],
        "metadata=customer.tier=gold&metadata=tags=us": [],
        "metadata=reward=1": [old],
        "metadata=trial": [old],
        "since=2025-03-04&until=2025-03-04": [old],
        "since=2025-03-05T00:45%2B01:00": [waiting, edited],
        f"session={edited.session_id}": [edited],
        "q=refund&agent=ops": [waiting],
        "agent=%00&tool=%00&metadata=%00&q=%00": [],
    }
    assert {query: listed(admin, query) for query in expected} == {
        key: ids(*runs) for key, runs in expected.items()
    }


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("state=asleep", "state: 'asleep' is not one of: queued"),
        ("since=yesterday", "since: 'yesterday' is not a date"),
        ("until=0001-01-01T00:00%2B05:00", "is not a date"),
        ("metadata==gold", "write it as key=value"),
        ("session=7", "is not a session's id"),
        ("cursor=zzz", "cursor: "),
        ("q=" + "+".join(f"w{n}" for n in range(13)), "at most 12 words"),
    ],
)
def test_a_bad_filter_is_named(reviewer, query, cause):
    response = reviewer.pages.get(f"/runs/?{query}")
    assert response.status_code == 422
    assert cause in html.unescape(response.text)


def test_pages_keep_their_filters_and_are_not_shifted_by_new_runs(reviewer, agent, monkeypatch):
    monkeypatch.setattr(run_list, "PAGE_SIZE", 2)
    external_run(agent, agent="other")
    oldest, *_ = (external_run(agent) for _ in range(3))
    older = re.search(r'href="/runs/\?([^"]*cursor[^"]*)"', reviewer.pages.get("/runs/?agent=billing").text)[
        1
    ]
    external_run(agent)
    assert listed(reviewer, html.unescape(older)) == ids(oldest)


def test_queries_do_not_grow_with_the_runs_and_none_counts_them(admin, agent):
    def measure(query):
        listed(admin, query)
        with CaptureQueriesContext(connection) as queries:
            assert listed(admin, query)
        assert not [
            each for each in queries if re.match(r'SELECT COUNT.* FROM "runs_invocation"', each["sql"])
        ]
        return len(queries)

    def grow(numbers):
        for number in numbers:
            imported(admin, chat(f"Order {number}?"))
            ask(external_run(agent))
        return [measure(query) for query in ("", "q=order", "tool=refund&decision=pending")]

    assert grow([0]) == grow(range(1, 30))


def test_agents_text_stays_text(reviewer, agent):
    external_run(agent, agent="<i>bot", input="<script>alert(1)</script> hello")
    page = reviewer.pages.get("/runs/?q=alert").text
    assert "&lt;script&gt;<mark>alert</mark>" in page
    assert "<i>" not in page


def test_starting_a_run(reviewer, annotator, monkeypatch):
    host(monkeypatch, Agent(name="support"))
    form = {"agent": "support", "input": "Hello\r\nthere", "vars": "region = eu"}
    assert annotator.pages.post("/runs/start/", form).status_code == 403
    assert "Start a run" not in annotator.pages.get("/runs/").text
    assert "Known agents: support" in reviewer.pages.post("/runs/start/", form | {"agent": "nobody"}).text
    assert "name=value" in reviewer.pages.post("/runs/start/", form | {"vars": "eu"}).text
    response = reviewer.pages.post("/runs/start/", form)
    run = Invocation.objects.get()
    assert response.url == run.get_absolute_url()
    assert (run.input, run.vars, run.started_by) == ("Hello\nthere", {"region": "eu"}, reviewer.user)
