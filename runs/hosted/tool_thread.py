"""One start of a tool, in a thread of its own."""

import asyncio
import inspect
import logging
import math
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db import DatabaseError, connection, transaction

from runs.actions.locks import lock
from runs.agent.arguments import Signature
from runs.agent.context import Checkpoint, Suspend, ToolContext
from runs.agent.tools import Tool
from runs.hosted import results, tool_calls
from runs.hosted.checkpoints import suspend_call
from runs.hosted.run_context import RunContext
from runs.hosted.tool_calls import Outcome
from runs.models.calls import Callback, Stage, ToolCall, callback_url, new_callback_id
from runs.protocol import strict_json
from runs.protocol.errors import NotFound
from runs.protocol.events import BlockEvent
from runs.protocol.secrets import credentials_in, redact, secret_values

logger = logging.getLogger(__name__)

LONGEST_BACKOFF_SECONDS = 3600


def retry_or_finish(call: ToolCall, tool: Tool, failure: Outcome) -> None:
    """After an exception or a timeout, on a locked run."""
    if call.failures < tool.max_retries:
        seconds = min(LONGEST_BACKOFF_SECONDS, tool.retry_delay * tool.retry_backoff**call.failures)
        tool_calls.retry_later(call, failure.output, seconds)
        return
    if call.failures:
        failure = replace(failure, output=f"{failure.output} (It was tried {call.failures + 1} times.)")
    tool_calls.fail_checkpoint(call)
    tool_calls.finish(call, failure)


class Execution:
    """Make it in the transaction that records the start, and `begin` it once that is committed.

    The thread stores its own result, whoever has the lease by then: what a tool did is true in any case.
    """

    def __init__(
        self, work: RunContext, call: ToolCall, tool: Tool, approved: Any, values: dict[str, Any]
    ) -> None:
        self.work, self.call, self.tool, self.values = work, call, tool, values
        self.deadline = math.inf
        self.is_over = False
        self.is_given_up = False
        self._callback_id = new_callback_id()
        secrets = [*secret_values(approved, tool.schema), self._callback_id]
        checkpoint = self._read_checkpoints(secrets) if call.starts > 1 else None
        self._secrets = secrets
        if isinstance(tool.parameters, Signature) and tool.parameters.context_names:
            self.values = values | dict.fromkeys(tool.parameters.context_names, self._context(checkpoint))

    def begin(self) -> None:
        self.deadline = time.monotonic() + (self.tool.timeout or math.inf)
        threading.Thread(target=self._run, name=f"tool-{self.tool.name}", daemon=True).start()

    def _is_unwanted(self) -> bool:
        return self.is_given_up or self.work.lease.lost.is_set()

    def _read_checkpoints(self, secrets: list[str]) -> Checkpoint | None:
        """The latest. The secrets of all are collected, since a tool may carry one on in its state."""
        latest = None
        for saved in self.call.checkpoints.select_related("request__callback").order_by("pk"):
            request, answer = saved.request, saved.request.value
            secrets.extend(secret_values(answer, request.schema or {}))
            with suppress(Callback.DoesNotExist):
                answer = request.callback.payload
                secrets.extend([request.callback.callback_id, *credentials_in(answer)])
            latest = Checkpoint(saved.state, answer, request.decision, request.resolved_by_name)
        return latest

    def _context(self, checkpoint: Checkpoint | None) -> ToolContext:
        run = self.call.invocation
        return ToolContext(
            run_id=str(run.id),
            session_id=str(run.session_id),
            project=run.project.slug,
            agent=run.agent,
            vars=strict_json.clone(run.vars or {}),
            idempotency_key=str(self.call.id),
            checkpoint=checkpoint,
            callback_id=self._callback_id,
            callback_url=callback_url(self._callback_id),
            redirect_uri=f"{settings.SAYSO_URL}/api/v1/callbacks",
            _block_id=self.call.block_id,
            _add=self._show,
            _is_aborted=self._is_unwanted,
        )

    def _show(self, event: BlockEvent) -> None:
        if not self._is_unwanted():
            self.work.add(replace(event, data=redact(event.data, self._secrets)))

    def _run(self) -> None:
        try:
            ending = self._call_tool()
            connection.close()  # The tool may have left its connection in any state.
            if ending is not None:
                self._store_or_fail(ending)
        except (DatabaseError, NotFound) as error:
            # The loop finds the call started and not finished, as after a crash.
            logger.warning("The result of %s was not stored: %s", self.tool.name, error)
        finally:
            connection.close()
            self.is_over = True
            self.work.lease.news.set()

    def _call_tool(self) -> Outcome | Suspend | None:
        try:
            value = self.tool.function(**self.values)
            if inspect.isawaitable(value):
                value = asyncio.run(self._await(value))
            return results.of_return(value, self.tool.max_output, self._secrets)
        except Suspend as suspension:
            return suspension
        except BaseException as error:  # Even `sys.exit()` in a tool only fails its call.
            if isinstance(error, asyncio.CancelledError) and self._is_unwanted():
                return None
            return results.of_error(error, self.tool.max_output, self._secrets)

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        """Only an idempotent tool is cancelled: any other might be left with its work half done."""
        task = asyncio.ensure_future(awaitable)
        while self.tool.idempotent and not task.done():
            await asyncio.wait([task], timeout=0.1)
            if self._is_unwanted():
                task.cancel()
                break
        return await task

    def _store_or_fail(self, ending: Outcome | Suspend) -> None:
        """A call left without a result looks like a crash, and an idempotent one would run for ever."""
        try:
            self._store(ending)
        except (DatabaseError, NotFound):
            raise
        except Exception as error:
            failure = results.of_error(error, self.tool.max_output, self._secrets)
            self._store(Outcome(f"The tool ran, but what it gave cannot be kept. {failure.output}", "failed"))

    @transaction.atomic
    def _store(self, ending: Outcome | Suspend) -> None:
        run = lock(self.call.invocation)
        (call,) = tool_calls.open_calls(run, id=self.call.id)
        if call.stage != Stage.RUNNING or call.starts != self.call.starts:
            late = ending if isinstance(ending, Outcome) else Outcome("It stopped to ask a person.", "failed")
            tool_calls.record_late_result(call, self.call, late)
            return
        self.work.write(run)
        if isinstance(ending, Suspend):
            self._suspend(call, ending)
        elif ending.traceback:
            retry_or_finish(call, self.tool, ending)
        else:
            tool_calls.finish(call, ending)

    def _suspend(self, call: ToolCall, asked: Suspend) -> None:
        data = redact(asked.data, self._secrets)
        if "auth_url" in data and asked.hitl_type == "external_auth":
            data["auth_url"] = asked.data["auth_url"]
        question = tool_calls.question_about(
            call, asked.hitl_type, data, schema=asked.schema, expires_in=asked.expires_in, wakes_alone=True
        )
        suspend_call(call, question, asked.state, self._callback_id)
