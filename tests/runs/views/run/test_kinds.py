import json
import re

import pytest

from runs.protocol import kinds
from runs.protocol.events import BlockEvent, parse_events
from runs.run_page.kinds import BUILT_IN
from tests.support.run_page import block, report, transcript
from tests.support.runs import external_run

FIELDS = (  # noqa: SIM905
    "content delta status name display_name call_id arguments original_arguments error tool_use_id is_error "
    "code message title summary reason items agent agents task node_id inputs output duration_ms progress "
    "table image url options auth_url hitl_id hitl_type risk_level by step result purpose traceback_url role"
).split()
MARKUP = '<script>alert(1)</script><img src="https://example.com/x" hx-get="/x">'
ODD_VALUES = [MARKUP, "\x00\ud800", 10**400, -1.5, True, [], [[None], MARKUP], {"type": "text"}]
ODD_VALUES += [
    [{"id": {}, "title": [MARKUP], "depends_on": [{}], "status": 3}],
    {"rows": [1, {}], "columns": [[]]},
]


@pytest.mark.parametrize(
    ("event", "reads"),
    [
        (block("b", content="**Bold** move", status="aborted"), "billing aborted Bold move"),
        (block("b", delta="Spelt otherwise"), "Spelt otherwise"),
        (block("b", "thinking", content="Hmm.", status="streaming"), "Thinking… Hmm."),
        (block("b", "tool_use", name="f", args={"n": 1}, status="skipped"), "f(n=1) skipped"),
        (block("b", "tool_use", progress={"done": 2, "total": 5, "message": "rows"}), "2 of 5 rows"),
        (block("b", "tool_use", table={"columns": ["n"], "rows": [[7]]}, stage="two"), "stage two n 7"),
        (block("b", "tool_result", content="No.", is_error=True), "✕ Error result No."),
        (block("b", "node", node_id="draft", agent="writer", output={"ok": True}), "draft writer ok: true"),
        (block("b", "start", workflow="notes"), "Start notes"),
        (block("b", "hitl_request", question="Where?", options=["eu"]), "Where? Options: eu"),
        (block("b", "artifact", title="notes.md", summary="Notes"), "Artifact notes.md Notes"),
        (block("b", "error", code="E1", message="Lost.", recoverable=True), "Error E1 (recoverable): Lost."),
        (block("b", "guidance", content="Hurry.", status="delivered", step=2), "delivered at step 2 Hurry."),
        (block("b", "weather_card", days=[{"high": 3}]), "Weather card days[0].high 3"),
        (
            block(
                "b",
                "plan",
                reason="Two parts.",
                items=[
                    {"id": "a", "title": "Find", "status": "done", "agent": "clerk"},
                    {"title": "Pay", "depends_on": ["a"]},
                ],
            ),
            "Plan 1 of 2 Why: Two parts. ✓ Find clerk ○ Pay after Find",
        ),
    ],
)
def test_each_kind_reads_in_words(agent, reviewer, event, reads):
    run = external_run(agent)
    report(run, event)
    assert reads in transcript(reviewer, run)


@pytest.mark.parametrize("value", ODD_VALUES, ids=range(len(ODD_VALUES)))
def test_any_field_may_hold_anything(agent, reviewer, value):
    run, data = external_run(agent), dict.fromkeys(FIELDS, value)
    every_kind = [*BUILT_IN, "../base", "yield"]
    report(run, *(BlockEvent(kind, data=data, kind=kind, actor={"name": value}) for kind in every_kind))
    views = ["", "markdown/", "events/", f"compare/?with={run.id}", "block/?block=text"]
    for view in [*views, "fold/?block=tool_use", "fold/?block=tool_result"]:
        response = reviewer.pages.get(f"/runs/{run.id}/{view}")
        assert response.status_code == 200, view
        assert view == "markdown/" or not re.search("<script>|<img", response.text), view


def test_blocks_that_nest_in_a_circle_or_without_end_are_all_shown(agent, reviewer, monkeypatch):
    monkeypatch.setattr("runs.run_page.window.WINDOW", 200)  # So that the whole chain is on one page.
    run = external_run(agent)
    report(run, block("a", parent="b", content="Hen."), block("b", parent="a", content="Egg."))
    report(run, *(block(f"n{depth}", parent=f"n{depth - 1}", content="Deep.") for depth in range(150)))
    page = transcript(reviewer, run)
    assert "Hen." in page and "Egg." in page and page.count("Deep.") == 150


def test_a_kind_may_have_its_own_template(agent, reviewer, settings, tmp_path, monkeypatch):
    (tmp_path / "ticket.html").write_text("<p>Ticket {{ data.number }} in {{ block.block_id }}</p>")
    engine = settings.TEMPLATES[0]
    settings.TEMPLATES = [engine | {"DIRS": [tmp_path, *engine["DIRS"]]}]
    monkeypatch.setattr(kinds, "templates", {})
    kinds.register_kind("ticket", template="ticket.html")
    kinds.register_kind("broken", template="missing.html")
    run = external_run(agent)
    report(run, block("b", "ticket", number=7), block("c", "broken", still="readable"))
    assert "Ticket 7 in b Broken still readable" in transcript(reviewer, run)


def test_only_an_image_that_the_block_holds_is_loaded(agent, reviewer):
    run = external_run(agent)
    report(run, block("own", "tool_use", image="data:image/png;base64,aGk="))
    report(run, block("remote", "artifact", url="https://example.com/a.png"))
    (source,) = re.findall('<img src="([^"]*)"', reviewer.pages.get(run.get_absolute_url()).text)
    image = reviewer.pages.get(source)
    assert (image.content, image["Content-Type"]) == (b"hi", "image/png")
    assert "sandbox" in image["Content-Security-Policy"]
    assert reviewer.pages.get(f"/runs/{run.id}/image/?block=remote").status_code == 404


def test_every_captured_stream_shows_each_of_its_blocks(agent, reviewer, corpus):
    streams = list((corpus / "blocks" / "streams").glob("*.jsonl"))
    assert streams
    for stream in streams:
        run = external_run(agent)
        report(run, *parse_events([json.loads(line) for line in stream.read_text().splitlines()]))
        page = reviewer.pages.get(run.get_absolute_url()).text
        assert page.count('class="run-step ') == run.blocks.count(), stream.name
        assert "run-other" not in page, stream.name
