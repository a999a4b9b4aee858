"""All the parts of a run's page."""

import time
from collections.abc import Iterator

from django.template.loader import render_to_string
from django.utils.functional import SimpleLazyObject

from runs.conversation.values import clip, content_of, rows_of, value_text
from runs.models import Driver, State
from runs.protocol.strict_json import Json
from runs.run_page.facts import read_facts
from runs.run_page.finding import last_failed_call
from runs.run_page.parts import Part
from runs.run_page.transcript import Transcript
from runs.run_page.transient import TransientBlocks
from runs.run_page.window import WINDOW, Cursor, Window, last_window

FACTS_SECONDS, FACTS_REST_PER_WORK = 1.0, 100
INPUT_LINES, INPUT_CHARACTERS = 12, 1_000
ENDS_CHARACTERS = 20_000


class Page:
    def __init__(self, scene: Window) -> None:
        self.scene = scene
        self.passing = TransientBlocks()
        self._transcript = Transcript(scene, self.passing)
        self._facts_cost = 0.0
        self._facts_cursor: Cursor = {}
        self._facts_due = 0.0

    @property
    def is_behind(self) -> bool:
        """The facts add up the whole run, so they follow a stream only now and then."""
        return self._facts_cursor != self.scene.cursor

    def recount(self) -> None:
        """Some facts, such as the session's other runs, move no cursor."""
        self._facts_cursor, self._facts_due = {}, 0.0

    def forget_parts(self) -> None:
        self._transcript = Transcript(self.scene, self.passing)

    def parts(self) -> list[Part]:
        return [*self._frame(), *self._transcript.parts()]

    def _frame(self) -> Iterator[Part]:
        scene, run = self.scene, self.scene.run
        state = (run.shown_state, run.pause_requested)
        is_silent = not scene.is_replay and run.is_silent
        yield self._region("title", (state, is_silent), is_silent=is_silent)
        yield self._region("earlier", scene.start and scene.total, **self._window())
        yield self._region("later", scene.total > scene.stop and scene.total, **self._window())
        if not scene.start:
            yield self._input()
        if scene.stop == scene.total:
            yield self._ending(is_silent)
        if scene.is_replay:
            return
        here = {request.id for request in scene.requests}
        elsewhere = [request for request in scene.waiting if request.id not in here]
        yield self._region("elsewhere", elsewhere, elsewhere=elsewhere)
        yield self._region("controls", state, may_retry=run.runs_in_worker and not run.parent_id)
        agents = sorted({each.agent for each in scene.runs.values() if not each.has_ended})
        is_team = len(scene.runs) > 1
        yield self._region("composer", (run.has_ended, agents, is_team), agents=is_team and agents)
        if self.is_behind and (time.monotonic() >= self._facts_due or run.has_ended):
            self._facts_cursor = scene.cursor
            self._facts_due = time.monotonic() + max(FACTS_SECONDS, FACTS_REST_PER_WORK * self._facts_cost)
        yield Part("run-facts", "slot-facts", self._facts_due, self._draw_facts)

    def _region(self, name: str, stamp: object, **context: object) -> Part:
        def draw() -> tuple[str, str]:
            is_failure = name == "ending" and self.scene.run.state == State.FAILED
            return f"run-{name}{' run-step run-fault' if is_failure else ''}", render_to_string(
                f"runs/regions/{name}.html", {"run": self.scene.run, **context}
            )

        return Part(f"run-{name}", f"slot-{name}", stamp, draw)

    def _draw_facts(self) -> tuple[str, str]:
        began = time.thread_time()
        html = render_to_string("runs/regions/facts.html", read_facts(self.scene))
        self._facts_cost = time.thread_time() - began
        return "run-facts", html

    def _window(self) -> Json:
        scene = self.scene
        at = getattr(scene, "at", None)
        return {
            "scene": scene,
            "url": "?from=" if at is None else f"?at={at}&from=",
            "previous": max(0, scene.start - WINDOW),
            "newest": last_window(scene.total),
        }

    def _input(self) -> Part:
        """Left out if one of the first blocks says the same, as an imported run's do."""
        text = value_text(self.scene.run.input)
        first = list(self.scene.blocks.values())[:4]
        if any(
            block.actor and block.actor.get("role") == "user" and content_of(block.data) == text
            for block in first
        ):
            text = ""
        start = "".join(text[:INPUT_CHARACTERS].splitlines(keepends=True)[:INPUT_LINES])
        rest = text[len(start) : ENDS_CHARACTERS]
        return self._region("input", bool(text), text=start, rest=rest, is_cut=len(text) > ENDS_CHARACTERS)

    def _ending(self, is_silent: bool) -> Part:
        run = self.scene.run
        output = run.output
        if isinstance(output, str):
            texts = [block for block in self.scene.blocks.values() if block.kind == "text"]
            if any(content_of(block.data).strip() == output.strip() for block in texts[-3:]):
                output = None
        is_bare = not (self.scene.total or self.scene.requests or self.passing.blocks)
        error = run.error.get("message", run.error) if isinstance(run.error, dict) else run.error
        return self._region(
            "ending",
            (
                run.state,
                run.pause_requested,
                is_silent,
                is_bare,
                output is None,
                run.attempt,
                self.scene.next_run_id,
            ),
            next_run_id=self.scene.next_run_id,
            failed_call=SimpleLazyObject(lambda: last_failed_call([run.id])),
            output=clip(output, ENDS_CHARACTERS) if isinstance(output, str) else "",
            output_rows=[] if isinstance(output, str) else rows_of(output, 40),
            error=clip(error, ENDS_CHARACTERS),
            is_silent=is_silent,
            is_bare=is_bare,
            is_pausing=run.pause_requested and run.state == State.RUNNING and run.driver != Driver.EXTERNAL,
        )
