"""Putting blocks on a run, and reading its page."""

import html
import re

from django.db import transaction

from runs.actions.events import emit
from runs.actions.locks import lock
from runs.actions.runs import end_run
from runs.models import Invocation, State
from runs.protocol.events import BlockEvent


def block(block_id, kind="text", parent=None, **data):
    return BlockEvent(block_id, data=data, kind=kind, parent_id=parent)


def delta(block_id, content):
    return BlockEvent(block_id, "delta", {"content": content})


def patch(block_id, **data):
    return BlockEvent(block_id, "patch", data)


def call(block_id, name="look_up", result="Found it.", is_error=False, **arguments):
    """A finished call's events."""
    status = "failed" if is_error else "success"
    return [
        block(block_id, "tool_use", name=name, call_id=f"id-{block_id}", arguments=arguments, status=status),
        block(f"{block_id}-result", "tool_result", block_id, content=result, is_error=is_error),
    ]


def report(run, *events):
    with transaction.atomic():
        return emit(lock(run), events)


def finish(run, state=State.COMPLETED, **outcome):
    with transaction.atomic():
        end_run(lock(run), state, **outcome)


def child_of(run, agent, block_id):
    return Invocation.objects.create(
        project=run.project,
        session=run.session,
        agent=agent,
        driver=run.driver,
        state=State.RUNNING,
        parent=run,
        root_id=run.tree_id,
        parent_block_id=block_id,
    )


def words(markup):
    """The text of some HTML, without the links that hover over each step."""
    markup = re.sub('<div class="run-actions">.*?</div>', "", markup)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def transcript(member, run, view="", **query):
    response = member.pages.get(f"/runs/{run.id}/{view}", query)
    assert response.status_code == 200
    return words(re.search('<section id="run-scroll".*?</section>', response.text, re.DOTALL)[0])
