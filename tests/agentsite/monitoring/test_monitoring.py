import json
import logging

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from agentsite.monitoring import logs
from reviews.actions.answers import answer
from runs.actions.requests import mark_delivered
from runs.protocol.answers import Answer
from tests.support.processes import until
from tests.support.runs import ask, external_run


def samples(client, token):
    reply = client.get("/metrics", headers={"Authorization": f"Bearer {token}"})
    families = text_string_to_metric_families(reply.content.decode())
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_metrics_need_a_token_and_stay_within_its_project(client, settings, admin, agent, outsider):
    ask(external_run(agent))
    mark_delivered(answer(ask(external_run(agent)), Answer(decision="deny"), by=admin.caller))
    assert client.get("/metrics").status_code == 401
    assert client.get("/metrics", headers={"Authorization": f"Bearer {agent.token}"}).status_code == 403

    own = samples(client, admin.token)
    assert own["sayso_requests_pending", "default"] == own["sayso_runs", "default", "suspended"] == 1
    assert own["sayso_oldest_wait_seconds", "default"] > 0
    assert own["sayso_resume_seconds", "default", "0.95"] > 0
    assert own["sayso_lapsed_leases_total", "default"] == 0
    assert not any("default" in key for key in samples(client, outsider.token))

    settings.SAYSO_METRICS_TOKEN = "for-prometheus"
    assert samples(client, "for-prometheus")["sayso_requests_pending", "elsewhere"] == 0


def test_health_sees_the_workers_and_the_broker(site, redis):
    site.start()
    until(lambda: httpx.get(f"{site.url}/healthz?strict", timeout=60).status_code == 200)
    if redis:
        redis.kill()
        try:
            report = httpx.get(f"{site.url}/healthz", timeout=60)
            assert report.json() == {"status": "degraded", "database": "ok", "broker": "down", "workers": 0}
            assert (report.status_code, httpx.get(f"{site.url}/healthz?strict").status_code) == (200, 503)
        finally:
            redis.start()


@pytest.mark.parametrize(
    "line",
    [
        "token sayso_SECRET" + "a" * 40,
        "Authorization: Bearer SECRET",
        "Internal Server Error: /api/v1/callbacks/SECRET",
        "GET /api/v1/callbacks?state=x&code=SECRET",
        "cannot reach redis://:SECRET@cache:6379",
        "Error: /setup/SECRET/",
    ],
)
def test_logs_hide_credentials(line):
    record = logging.makeLogRecord({"msg": "%s", "args": (line,), "levelname": "ERROR"})
    assert "SECRET" not in logs.Text().format(record)
    assert "[hidden]" in json.loads(logs.Json().format(record))["message"]


def test_a_decision_is_logged_without_its_content(caplog, django_capture_on_commit_callbacks, admin, agent):
    request = ask(external_run(agent))
    with caplog.at_level("INFO", "sayso"), django_capture_on_commit_callbacks(execute=True):
        answer(request, Answer(decision="deny", reason="private"), by=admin.caller)
    line = logs.Json().format(caplog.records[0])
    assert json.loads(line).items() >= {"event": "request denied", "by": "owner", "tool": "refund"}.items()
    assert "A-1042" not in line and "private" not in line
