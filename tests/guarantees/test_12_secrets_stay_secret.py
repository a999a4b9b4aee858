"""Guarantee 12. Secrets are planted everywhere, and then everything is read.

The addresses come from the URL table, so a new route is covered. If it has a kind of parameter that is new
too, `Planted.choices` must learn to fill it in.
"""

import inspect
import itertools
import json
import logging
import re
from collections import Counter
from urllib.parse import urlencode

import pytest
from django.apps import apps
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver

from agentsite.monitoring import logs
from reviews.datasets.formats import FORMATS
from reviews.datasets.options import EXTRAS
from reviews.datasets.snapshots import SNAPSHOT_FILES
from reviews.models.annotations import Annotation
from reviews.models.notifications import Delivery, NotificationEvent
from reviews.notifications.targets import add_target
from runs.actions.retention import delete_run
from runs.agent import Agent
from runs.masking.readers import masked
from runs.models import AuditEntry, HitlRequest, Invocation, ModelCall, Session
from runs.models.fields import ExactJSON, SafeText
from runs.models.invocations import EVAL_CANDIDATE
from runs.models.masking import UnmaskedRead, unmasked
from runs.models.search import Facet, Passage, with_text
from runs.protocol.secrets import MASK
from runs.run_page.frames import Frames
from runs.run_page.window import Window
from runs.search.index import catch_up
from runs.urls import socket_urlpatterns
from tests.support import agents, secrets
from tests.support.agui_client import Thread, of_type
from tests.support.evals import run_eval
from tests.support.forms import fields_of
from tests.support.model import Turn
from tests.support.receiver import Receiver
from tests.support.remote_agents import Playback
from tests.support.run_page import block, delta, finish, report
from tests.support.runs import ask, external_run, fresh
from tests.support.secrets import KEY, SCHEMA, leaks_in, ok, secret

pytestmark = pytest.mark.django_db(transaction=True)

# Those who decide a request read what it asks, on these pages and no others.
FOR_DECIDING = ("/inbox/", "/rules/new/")
# Signing in, and the address that is itself a callback's credential. None of them reads a run.
NOT_READERS = ("/setup/", "/login/link/", "/demo/", "/logout/", "/admin/logout/", "/api/v1/callbacks")


def routes(patterns=None, prefix="/"):
    for pattern in patterns or get_resolver().url_patterns:
        route = prefix + str(pattern.pattern).strip("^$")
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, route)
        elif not route.startswith(NOT_READERS):
            yield route, pattern.callback


def model_of_page(view):
    """The `model` that was given to `page`."""
    while view:
        found = inspect.getclosurevars(view).nonlocals if inspect.isfunction(view) else {}
        if found.get("model") or "respond" in found:
            return found.get("model") or model_of_page(found["respond"])
        view = getattr(view, "__wrapped__", None)
    return None


def body_of(response):
    content = b"".join(response.streaming_content) if response.streaming else response.content
    return content.decode(errors="replace") + str(response.headers)


class Planted:
    def __init__(self, runs, people):
        self.runs, self.people = runs, people

    def choices(self, route, name, view):
        """The values to try for one parameter of a route."""
        model = model_of_page(view) if name == "id" else None
        if name == "object_id":
            model = view.model_admin.model if hasattr(view, "model_admin") else None
            if model is None:  # Django's redirect to the row's page.
                return [1]
        if model:
            rows = list(model._default_manager.order_by("pk").values_list("pk", flat=True))
            if name == "object_id":  # The admin shows all of a model's rows alike, and there are many.
                rows = rows[:: len(rows) // 12 + 1]
            return rows or [1 if model._meta.pk.get_internal_type() != "UUIDField" else self.runs[0].id]
        known = {
            "invocation_id": [run.id for run in self.runs],
            "other": [self.runs[-1].id],
            "hitl_id": HitlRequest.objects.values_list("hitl_id", flat=True),
            "call_id": ModelCall.objects.values_list("pk", flat=True),
            "index": range(5),
            "format": ["csv", "jsonl"] if "audit" in route else FORMATS,
            "file": SNAPSHOT_FILES,
            "name": ["frozen", "remote"],
            "agent": ["solo"],
            "app_label": ["runs", "reviews"],
            "url": ["nothing"],
            **{
                key: self.ids(key) for key in ("batch_id", "eval_id", "task_id", "rule_id", "content_type_id")
            },
        }
        if name not in known:
            pytest.fail(f"Planted.choices cannot fill in <{name}> of {route}. Teach it, so that it is read.")
        return list(known[name])

    def ids(self, key):
        model = {"batch_id": "Batch", "eval_id": "Eval", "task_id": "BatchTask"}.get(key)
        return apps.get_model("reviews", model).objects.values_list("pk", flat=True) if model else [1]

    def addresses(self, route, view):
        parameter = r"\(\?P<(\w+)>[^)]*\)|<(?:\w+:)?(\w+)>"
        names = [one or other for one, other in re.findall(parameter, route)]
        template = re.sub(parameter, "{}", route).replace("\\", "")
        for values in itertools.product(*(self.choices(route, name, view) for name in names)):
            address = template.format(*values)
            for query in self.queries(route, dict(zip(names, values, strict=True))):
                yield address + (f"?{urlencode(query, doseq=True)}" if query else "")

    def queries(self, route, values):
        """Beyond none at all: those that make a page show more."""
        yield {}
        run = next((each for each in self.runs if each.id == values.get("id")), None)
        if run and route.endswith(("/block/", "/fold/")):
            for block_id in run.blocks.values_list("block_id", flat=True):
                yield {"block": block_id} | ({"raw": 1} if "block" in route else {})
        if run and route.endswith("/replay/"):
            yield from ({"at": at} for at in {2, 4, 5, 9, run.seq})
        if run and route.endswith("/compare/"):
            yield {"with": self.runs[-1].id}
        if "call_id" in values:
            yield {"json": 1}
        if route.endswith("/messages"):
            yield from ({"limit": limit} for limit in (1, 2))
        if route in ("/runs/", "/admin/runs/invocation/"):
            yield {"q": "Using OR sample Signed"}
            yield {"q": "Using"}
        if route in ("/datasets/", "/datasets/download/"):
            yield from ({"format": name, "include": list(EXTRAS)} for name in FORMATS)
        if "/exports/" in route:
            yield {"include": list(EXTRAS)}
        if route.startswith("/annotate/runs/"):
            yield {"settle": 1}


@pytest.fixture
def planted(monkeypatch, tmp_path, caplog, model, admin, reviewer, annotator, agent):
    caplog.set_level(logging.INFO)
    caplog.handler.setFormatter(logs.Text())

    def import_file(record):
        (tmp_path / "run.jsonl").write_text(json.dumps(record))
        call_command("import", tmp_path / "run.jsonl")

    server = Playback()
    with Receiver() as receiver:
        add_target("ledger", "webhook", receiver.url, NotificationEvent.values, by=admin.caller)
        runs = secrets.plant_hosted(monkeypatch, model, agent, reviewer)
        runs += secrets.plant_external(agent, reviewer)
        runs += secrets.plant_remote(admin, server)
        runs += secrets.plant_imported(import_file)
    server.close()

    # The reviewer has read the secrets, and writes them into labels.
    password = secret("external")
    call = {"function": {"name": "log_in", "arguments": json.dumps({"password": secret("corrected")})}}
    label = {"message_index": 2, "note": password, "correction": {"content": password, "tool_calls": [call]}}
    for member, more in ((reviewer, {}), (annotator, {}), (admin, {"settled": True})):
        ok(member.api.post("/annotations", label | more | {"invocation_id": str(runs[2].id)}))
    for run in runs:
        ok(admin.api.post("/annotations", {"invocation_id": str(run.id), "rating": 1}))
    batch = ok(admin.api.post("/batches", {"name": "all"}))
    ok(annotator.api.post(f"/batches/{batch['id']}/next"))
    ok(admin.api.post("/snapshots", {"name": "frozen", "format": "trajectories"}))
    model.play(Turn("Using a guess.", [("log_in", {"password": secret("invented"), "as": "root"})]))
    model.requests.clear()
    evaluation = run_eval(admin)
    assert model.requests and not leaks_in(json.dumps(model.requests))
    ok(admin.api.post(f"/evals/{evaluation['id']}/comparisons"))
    runs += Invocation.objects.filter(source_digest__startswith=EVAL_CANDIDATE)
    return Planted(
        [fresh(run) for run in runs], {"admin": admin, "reviewer": reviewer, "annotator": annotator}
    )


@pytest.mark.slow
@pytest.mark.timeout(900)  # It reads thousands of addresses.
def test_no_route_page_socket_export_or_log_shows_a_secret(planted, agent, caplog):
    leaks, masks, shown_to_decide = {}, Counter(), set()

    def check(source, text):
        masks[source.split()[0]] += MASK in text
        if found := leaks_in(text):
            leaks[source] = found[0]

    own_external = {str(run.id) for run in planted.runs if run.driver == "external"}
    for route, view in routes():
        is_api = route.startswith("/api/")
        is_export = "/exports/" in route or "/snapshots" in route
        readers = dict(reversed(planted.people.items())) | ({"agent": agent} if is_api else {})
        refused = set()  # Roles that may not read this route at all.
        answered = set()
        for address, (role, member) in itertools.product(planted.addresses(route, view), readers.items()):
            # Every role reads each address. Its variants are read by the least trusted role that may.
            if role in refused or ("?" in address and address in answered):
                continue
            response = (member.api.client if is_api else member.pages).get(address)
            text = body_of(response)
            assert response.status_code < 500, address
            if response.status_code in (403, 405) or "/admin/login/" in response.get("Location", ""):
                refused.add(role)
            else:
                answered.add(address)
            if route.endswith("/fork/"):  # Its form holds the agent's code, which is not stored data.
                text = text.replace(f"Deploy with {KEY}", "")
            may_decide = member.caller.may_answer
            if may_decide and (address.startswith(FOR_DECIDING) or (is_api and not is_export)):
                shown_to_decide.update([role] if leaks_in(text) else [])
            elif role == "agent" and response.status_code == 200 and "json" in response["Content-Type"]:
                # It reads its own external runs as stored, and a credential that its hosted run made.
                items = response.json().get("items", [response.json()])
                for item in items if not any(each in address for each in own_external) else ():
                    if str(item.get("invocation_id") or item.get("id")) not in own_external:
                        check(f"agent {address}", json.dumps(item).replace(KEY, ""))
            else:
                check(f"{role} {address}", text)

    annotator = planted.people["annotator"]
    for run, index in itertools.product(planted.runs, range(5)):
        form = annotator.pages.post(f"/annotate/runs/{run.id}/steps/{index}/", {"action": "open"})
        check(f"form {run.driver} {index}", body_of(form))

    sockets = [str(each.pattern) for each in socket_urlpatterns]
    # A project's socket sends only counts and the names of regions.
    assert sorted(sockets) == ["ws/projects/<slug>/", "ws/runs/<uuid:id>/"], "Read the new socket here."
    for run in planted.runs:
        check(f"socket {run.driver} {run.id}", json.dumps(Frames(Window(run)).next([])))

    catch_up()
    with unmasked():
        passages = [each.text for each in with_text(Passage.objects.all())]
    stored = {
        "index": [*passages, *Facet.objects.values_list("value")],
        "notifications": list(Delivery.objects.values_list("data")),
        "audit": list(AuditEntry.objects.values_list("detail")),
    }
    for name, rows in stored.items():
        check(name, json.dumps(rows))
    check("log", caplog.text + "".join(map(logs.Text().format, caplog.get_records("setup"))))
    for words in ("qzxexternal", "qzxsaid", "qzximported", "90817263", KEY, "Using"):
        page = annotator.pages.get("/runs/", {"q": words}).text
        assert any(str(run.id) in page for run in planted.runs) == (words == "Using"), words

    assert not leaks, "\n".join(f"{source}: {text!r}" for source, text in leaks.items())
    assert shown_to_decide == {"admin", "reviewer"}
    assert all(masks[each] for each in (*planted.people, "agent", "form", "socket", *stored)), masks


# Why each of these columns of a run's rows needs no mask.
NOT_MASKED = {
    "span": "a position in a message",
    "tools": "definitions, which forms and exports need whole",
    "schema": "a definition",
    "usage": "numbers",
    "decisions": "Sayso's own words",
    "rule_note": "Sayso's own words",
    "approver_groups": "names",
    "first_ruling": "Sayso's own words",
    "history": "choices and names",
    "actor": "a speaker's name and role",
    "messages": "no reader is shown it",
    "location": "an address",
    "folder": "a path from the agent's declaration",
    "call_blocks": "ids",
    "driver_state": "no reader is shown it",
    "state": "no reader is shown it",
    "payload": "only its agent is given it",
    "auth_url": "a reviewer is only redirected to it",
}


def belongs_to_a_run(model, seen=()):
    parents = [field.related_model for field in model._meta.fields if field.is_relation]
    return model is Invocation or any(
        belongs_to_a_run(each, (*seen, model)) for each in parents if each not in seen
    )


def test_every_column_that_holds_a_runs_text_is_masked():
    forgotten = [
        f"{model.__name__}.{field.name}"
        for model in apps.get_models()
        for field in model._meta.fields
        if belongs_to_a_run(model)
        and isinstance(field, ExactJSON | SafeText)
        and field.name not in {*getattr(model, "masked_columns", ()), *NOT_MASKED}
    ]
    assert not forgotten, "Name each in its model's `masks`, or give a reason in NOT_MASKED."


def test_a_view_can_neither_read_around_the_mask_nor_save_it(agent):
    asked = ask(external_run(agent), arguments={"password": "hunter22"}, schema=SCHEMA)
    with masked():
        with pytest.raises(UnmaskedRead, match=r"HitlRequest\.arguments"):
            HitlRequest.objects.values_list("arguments")
        with pytest.raises(UnmaskedRead):
            HitlRequest.objects.values("invocation__input")
        row = HitlRequest.objects.defer("arguments").get()
        assert row.arguments == {"password": MASK}
        row.save()
        fresh(row).save()
    assert fresh(asked).arguments == row.arguments == {"password": "hunter22"}


def test_an_open_page_loses_a_secret_once_it_is_known_and_never_shows_half_of_one(agent):
    run = external_run(agent)
    report(run, block("early", content=f"Using {secret('late')}", status="success"))
    frames = Frames(Window(run))
    assert leaks_in(json.dumps(frames.next([])))
    ask(run, arguments={"password": secret("late")}, schema=SCHEMA)
    assert f"Using {MASK}" in (sent := json.dumps(frames.next([]))) and not leaks_in(sent)

    report(run, block("t", content="Again ", status="streaming"))
    frames.next([])
    for character in f"{secret('late')} and {KEY} end.":
        report(run, delta("t", character))
        with CaptureQueriesContext(connection) as queries:
            frame = json.dumps(
                [part for part in frames.next([]).get("parts", []) if part["id"] != "run-facts"]
            )
        assert "Again q" not in frame and "ghp_Q" not in frame
        assert not any("writeOnly" in query["sql"] for query in queries), (
            "Mere text needs no search for secrets."
        )
    assert f"Again {MASK} and {MASK} end." in frame


def test_a_correction_made_on_masks_keeps_what_they_stood_for(agent, annotator, admin):
    password = secret("kept")
    run = external_run(agent, tools=secrets.TOOLS)
    ok(agent.api.post(f"/invocations/{run.id}/messages", {"messages": secrets.chat(password)}))
    shown = ok(annotator.api.get(f"/invocations/{run.id}/messages"))["items"][2]
    label = {"invocation_id": str(run.id), "message_index": 2}
    unchanged = annotator.api.post("/annotations", label | {"correction": shown})
    assert unchanged.status_code == 422 and "is the same as the turn" in unchanged.text

    url = f"/annotate/runs/{run.id}/steps/2/"
    for user in ("first", "second"):  # The second starts from the first correction.
        fields = fields_of(annotator.pages.post(url, {"action": "open"}).json()["html"])
        saved = annotator.pages.post(url, fields | {"action": "save", "step2-call0.0": user})
        assert saved.status_code == 200 and not leaks_in(saved.text), saved.text
        correction = Annotation.objects.get().correction
        assert correction["content"] == f"Using {password}"
        arguments = json.loads(correction["tool_calls"][0]["function"]["arguments"])
        assert arguments == secrets.arguments(password) | {"user": user}

    [row] = map(json.loads, b"".join(admin.api.get("/exports/dpo").streaming_content).splitlines())
    assert "second" in json.dumps(row["chosen"]) and not leaks_in(json.dumps(row))


def test_a_follow_up_gets_the_real_variables(monkeypatch, model, agent, reviewer):
    first, _ = secrets.plant_hosted(monkeypatch, model, agent, reviewer)
    reviewer.pages.post(f"/runs/{first.id}/follow-up/", {"text": "Once more."})
    assert Invocation.objects.get(input="Once more.").vars == {"key": KEY}


def test_an_ag_ui_client_gets_its_own_secrets_but_not_a_reviewers(monkeypatch, model, agent, reviewer):
    agents.host(monkeypatch, Agent(name="support", tools=[secrets.log_in]))
    typed, own = secret("typed"), {"password": "the client's own"}
    model.play(
        Turn(calls=[("log_in", {"user": "sample", "password": "from the client"})]),
        Turn(f"It was {typed} all along.", calls=[("open_vault", own)]),
    )
    tools = [{"name": "open_vault", "description": "Open it.", "parameters": SCHEMA}]
    thread = Thread(agent)
    events = thread.say("Use from the client", tools=tools)
    run = Invocation.objects.get()
    agents.decide(reviewer, agents.pending(run), "approve")
    agents.decide(reviewer, agents.pending(run), "respond", value={"answer": typed})
    events += thread.run(tools=tools)
    assert not leaks_in(json.dumps(events).replace(KEY, "a key that its own run made"))
    assert (
        "".join(each["delta"] for each in of_type(events, "TEXT_MESSAGE_CONTENT"))
        == f"It was {MASK} all along."
    )
    assert thread.messages[0]["content"] == "Use from the client"
    assert json.loads(thread.messages[-1]["toolCalls"][0]["function"]["arguments"]) == own


def test_deleting_the_run_that_marked_a_secret_unmasks_nothing(agent, admin, annotator):
    first = external_run(agent)
    for name in ("repeated", "forgotten"):
        ask(first, arguments={"password": secret(name)}, schema=SCHEMA)
    finish(first)
    second = external_run(agent, input=f"Use {secret('repeated')}", session_id=first.session_id)
    delete_run(fresh(first), by=admin.caller)
    assert ok(annotator.api.get(f"/invocations/{second.id}"))["input"] == f"Use {MASK}"
    assert Session.objects.get().kept_secrets["values"] == [secret("repeated")]
    assert not leaks_in(admin.pages.get(f"/admin/runs/session/{second.session_id}/change/").text)


@pytest.mark.parametrize("formatter", [logs.Text, logs.Json])
def test_the_log_masks_a_secret_in_a_traceback(formatter, monkeypatch, caplog, model, reviewer):
    def fail(*arguments):
        raise ValueError(f"{secret('logged')} and {KEY}")

    agents.host(monkeypatch, Agent(name="solo", tools=[secrets.log_in]))
    model.play(Turn(calls=[("log_in", {"user": "sample", "password": secret("logged")})]))
    run = agents.run_agent(reviewer, "solo")
    caplog.handler.setFormatter(formatter())
    monkeypatch.setattr("runs.hosted.driver.drive", fail)
    agents.decide(reviewer, agents.pending(run), "approve")
    assert f"ValueError: {MASK} and {MASK}" in caplog.text and not leaks_in(caplog.text)
