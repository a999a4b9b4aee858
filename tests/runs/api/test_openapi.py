"""The spec is true: generated calls get no 500, and no reply outside it."""

import pytest
import schemathesis
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

from agentsite.api import api
from reviews.actions.answers import answer
from runs.external.requests import start_call
from runs.protocol.answers import Answer
from tests.support.runs import ask, external_run

# Only routes that are known to contact nobody. Those of remote agents call the address that they are given.
FUZZED = ("invocations", "requests", "rules", "groups", "annotations", "comparisons", "callbacks", "exports")
ROUTES = [
    (method.upper(), path)
    for path, operations in api.get_openapi_schema(path_prefix="/api/v1/").get("paths").items()
    for method in operations
    if path.split("/")[3] in FUZZED
]


@pytest.fixture(scope="module")
def spec():
    # As Django's own test client does, so that a request does not close the test's transaction.
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield schemathesis.openapi.from_wsgi("/api/v1/openapi.json", WSGIHandler())
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_generated_calls_get_no_500_and_no_reply_outside_the_spec(admin, spec, method, path):
    operation = spec[path][method]

    @seed(4)
    @settings(
        max_examples=12,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(
        st.one_of([operation.as_strategy(generation_mode=mode) for mode in _modes(operation)]),
        st.sampled_from([True, True, True, False]),
    )
    def call(case, with_real_ids):
        if with_real_ids:  # A random id gets only a 404.
            run = external_run(admin)
            request = ask(run)
            real = {"invocation_id": str(run.id), "hitl_id": request.hitl_id}
            if path.endswith(("/start", "/result")):
                answer(request, Answer(decision="approve"), by=admin.caller)
            if path.endswith("/result"):
                start_call(request, by=admin.caller)
            for given_values in (case.path_parameters, case.body):
                if isinstance(given_values, dict):
                    given_values.update({name: real[name] for name in real.keys() & given_values.keys()})
        response = case.call(headers={"Authorization": f"Bearer {admin.token}"})
        checks = [not_a_server_error, status_code_conformance, response_schema_conformance]
        case.validate_response(response, checks=checks)

    call()


def _modes(operation):
    takes_input = len(operation.body) or len(operation.query)
    return list(schemathesis.GenerationMode) if takes_input else [schemathesis.GenerationMode.POSITIVE]


def test_the_reference_shows_every_route_without_a_sign_in(client, db):
    page = client.get("/api/v1/docs").text
    for path, operations in client.get("/api/v1/openapi.json").json()["paths"].items():
        assert f"<code>{path.removeprefix('/api/v1')}</code>" in page
        for method, operation in operations.items():
            assert f'id="{operation["operationId"]}"' in page
            assert any(each["name"] == "Idempotency-Key" for each in operation["parameters"]) == (
                method == "post"
            )
    for field in ("events[].block_id", "expires_in", "original_arguments"):
        assert f"<code>{field}</code>" in page
