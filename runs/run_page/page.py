"""All the parts of a run's page."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from django.template.loader import render_to_string

from runs.conversation.values import clip, content_of, rows_of, value_text
from runs.models import Driver, State
from runs.protocol.strict_json import Json
from runs.run_page.facts import read_facts
from runs.run_page.finding import incomplete_steps, last_failed_call
from runs.run_page.parts import Part
from runs.run_page.transcript import Transcript
from runs.run_page.transient import TransientBlocks
from runs.run_page.window import WINDOW, Cursor, Window, last_window

FACTS_SECONDS = 2.0  # The facts read the whole run, so they are refreshed at most this often.
INPUT_LINES, INPUT_CHARACTERS = 12, 1_000
LONGEST_TEXT = 20_000


class Page:
    def __init__(self, window: Window) -> None:
        self.window = window
        self.transient = TransientBlocks()
        self._transcript = Transcript(window, self.transient)
        self._facts_cursor: Cursor = {}
        self._facts_due = 0.0

    @property
    def has_stale_facts(self) -> bool:
        """Whether the run has changed since the facts were last read."""
        return self._facts_cursor != self.window.cursor

    def expire_facts(self) -> None:
        """Refresh the facts with the next frame. Some, such as the session's other runs, move no cursor."""
        self._facts_cursor, self._facts_due = {}, 0.0

    def clear_cache(self) -> None:
        self._transcript = Transcript(self.window, self.transient)

    def parts(self) -> list[Part]:
        return [*self._regions(), *self._transcript.parts()]

    def _regions(self) -> Iterator[Part]:
        window, run = self.window, self.window.run
        state = (run.shown_state, run.pause_requested)
        is_silent = not window.is_replay and run.is_silent
        yield self._region("title", (state, is_silent, run.agent, run.title), is_silent=is_silent)
        yield self._region("earlier", window.start and window.total, **self._pager())
        yield self._region("later", window.total > window.stop and window.total, **self._pager())
        if not window.start:
            yield self._input()
        if window.stop == window.total:
            yield self._ending(is_silent)
        if window.is_replay:
            return
        here = {hitl_request.id for hitl_request in window.requests}
        elsewhere = [hitl_request for hitl_request in window.waiting if hitl_request.id not in here]
        yield self._region("elsewhere", elsewhere, elsewhere=elsewhere)
        if run.driver in (Driver.TRACED, Driver.IMPORTED):
            yield self._region("incomplete", dict(window.cursor), partial(incomplete_steps, window))
        yield self._region("controls", state, may_retry=run.runs_in_worker and not run.parent_id)
        agents = sorted({each.agent for each in window.runs.values() if not each.has_ended})
        is_team = len(window.runs) > 1
        yield self._region("composer", (run.has_ended, agents, is_team), agents=is_team and agents)
        if self.has_stale_facts and (time.monotonic() >= self._facts_due or run.has_ended):
            self._facts_cursor = window.cursor
            self._facts_due = time.monotonic() + FACTS_SECONDS
        yield self._region("facts", self._facts_due, partial(read_facts, window))

    def _region(
        self, name: str, cache_key: object, read: Callable[[], Json] = dict, **context: object
    ) -> Part:
        """A part outside the transcript. `read` returns costly context, and is called only to render."""

        def render() -> tuple[str, str]:
            run = self.window.run
            html = render_to_string(f"runs/regions/{name}.html", {"run": run, **context, **read()})
            is_failure = name == "ending" and run.state == State.FAILED
            return f"run-{name}{' run-step run-fault' if is_failure else ''}", html

        return Part(f"run-{name}", f"slot-{name}", cache_key, render)

    def _pager(self) -> Json:
        window = self.window
        at = getattr(window, "at", None)
        return {
            "window": window,
            "url": "?from=" if at is None else f"?at={at}&from=",
            "previous": max(0, window.start - WINDOW),
            "newest": last_window(window.total),
        }

    def _input(self) -> Part:
        """The run's input. Empty if one of the first blocks repeats it, as in an imported run."""
        run = self.window.run
        # A traced run's input is always a block, which follows the history that the run inherited.
        text = "" if run.driver == Driver.TRACED else value_text(run.input)
        first = [(block.actor or {}, block.data) for block in list(self.window.blocks.values())[:4]]
        if any(actor.get("role") == "user" and content_of(data) == text for actor, data in first):
            text = ""
        start = "".join(text[:INPUT_CHARACTERS].splitlines(keepends=True)[:INPUT_LINES])
        rest = text[len(start) : LONGEST_TEXT]
        return self._region(
            "input", text[:LONGEST_TEXT], text=start, rest=rest, is_cut=len(text) > LONGEST_TEXT
        )

    def _ending(self, is_silent: bool) -> Part:
        run = self.window.run
        output = run.output
        if isinstance(output, str):
            texts = [block for block in self.window.blocks.values() if block.kind == "text"]
            if any(content_of(block.data).strip() == output.strip() for block in texts[-3:]):
                output = None
        is_empty = not (self.window.total or self.window.requests or self.transient.blocks)
        error = run.error.get("message", run.error) if isinstance(run.error, dict) else run.error
        next_run_id = self.window.next_run_id
        # A late span can change how a traced run ended.
        version = run.version if run.driver == Driver.TRACED else run.attempt
        return self._region(
            "ending",
            (run.state, run.pause_requested, is_silent, is_empty, output is None, version, next_run_id),
            lambda: {"failed_call": run.state == State.FAILED and last_failed_call([run.id])},
            next_run_id=next_run_id,
            output=clip(output, LONGEST_TEXT) if isinstance(output, str) else "",
            output_rows=[] if isinstance(output, str) else rows_of(output, 40),
            error=clip(error, LONGEST_TEXT),
            is_silent=is_silent,
            is_empty=is_empty,
            is_pausing=run.pause_requested and run.state == State.RUNNING and run.driver != Driver.EXTERNAL,
        )
