"""A page of a list ends early once it is large, and its cursor goes on from there."""

import tracemalloc

import pytest

from runs.protocol import limits
from tests.support.runs import ask, external_run

LARGE = "é" * 10_000  # 20 kB


def pages(member, path):
    cursor = {}
    while True:
        page = member.api.get(path, cursor).json()
        yield page["items"]
        if page["next"] is None:
            return
        cursor = {"cursor": page["next"]}


def add_request(admin, run, text):
    ask(run, "ask_user", data={"message": text})


def add_run(admin, run, text):
    external_run(admin, input=text)


def add_block(admin, run, text):
    event = {"block_id": f"b{run.blocks.count()}", "kind": "text", "op": "delta", "data": {"content": text}}
    admin.api.post(f"/invocations/{run.id}/events", {"events": [event]})


def add_message(admin, run, text):
    admin.api.post(f"/invocations/{run.id}/messages", {"messages": [{"role": "user", "content": text}]})


def add_annotation(admin, run, text):
    """Large only in its history."""
    other = str(external_run(admin).id)
    for note in (text, "short"):
        assert admin.api.post("/annotations", {"invocation_id": other, "note": note}).status_code == 201


@pytest.mark.parametrize(
    ("path", "add"),
    [
        ("/requests", add_request),
        ("/requests?status=pending", add_request),
        ("/invocations", add_run),
        ("/invocations/{}/blocks", add_block),
        ("/invocations/{}/messages", add_message),
        ("/annotations", add_annotation),
    ],
)
def test_following_next_gives_every_item_once(admin, monkeypatch, path, add):
    run = external_run(admin)
    for text in ["a", "b", LARGE, LARGE, LARGE, "c", LARGE]:
        add(admin, run, text)
    [whole] = pages(admin, path := path.format(run.id))
    for room, count in ((50_000, 2), (100, 4)):
        monkeypatch.setattr(limits, "PAGE_BYTES", room)
        split = list(pages(admin, path))
        assert [item for page in split for item in page] == whole
        assert all(split) and len(split) >= count
    assert max(str(page).count(LARGE) for page in split) == 1


def test_rows_beyond_the_page_are_not_loaded(admin, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 500_000)
    for _ in range(40):
        add_request(admin, external_run(admin), "x" * 400_000)
    admin.api.get("/requests", {"limit": 1})
    tracemalloc.start()
    try:
        assert len(admin.api.get("/requests").json()["items"]) == 1
        assert tracemalloc.get_traced_memory()[1] < 40 * 400_000 / 2
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_the_longest_page_of_requests_may_span_as_many_runs(agent):
    for _ in range(1000):
        ask(external_run(agent), "confirm", data={"action": "Go"})
    assert len(agent.api.get("/requests", {"limit": 1000}).json()["items"]) == 1000
