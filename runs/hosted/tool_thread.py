"""Runs one attempt of a tool call in its own thread."""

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
from django.urls import reverse

from runs.actions.locks import lock
from runs.agent.arguments import Signature
from runs.agent.context import Checkpoint, Suspend, ToolContext
from runs.agent.tools import Tool
from runs.hosted import outcomes, tool_calls
from runs.hosted.run_context import RunContext
from runs.hosted.tool_calls import Outcome, suspend_call
from runs.models.calls import Callback, Stage, ToolCall, callback_url, new_callback_id
from runs.protocol import strict_json
from runs.protocol.answers import RequestType
from runs.protocol.errors import NotFound
from runs.protocol.events import BlockEvent
from runs.protocol.secrets import credentials_in, redact, secret_values

logger = logging.getLogger(__name__)

LONGEST_BACKOFF_SECONDS = 3600


def retry_or_finish(call: ToolCall, tool: Tool, failure: Outcome) -> None:
    """Schedule a retry after an exception or a timeout, or fail the call. Hold the run's lock."""
    if call.failures < tool.max_retries:
        seconds = min(LONGEST_BACKOFF_SECONDS, tool.retry_delay * tool.retry_backoff**call.failures)
        tool_calls.retry_later(call, failure.output, seconds)
        return
    if call.failures:
        failure = replace(failure, output=f"{failure.output} (It was tried {call.failures + 1} times.)")
    tool_calls.fail_checkpoint(call)
    tool_calls.finish(call, failure)


class ToolThread:
    """Create it in the transaction that records the start, and call `begin` after the commit.

    The thread stores its own result even if the lease is lost, because the tool has acted either way.
    """

    def __init__(
        self, context: RunContext, call: ToolCall, tool: Tool, approved: Any, values: dict[str, Any]
    ) -> None:
        self.context, self.call, self.tool, self.values = context, call, tool, values
        self.deadline = math.inf
        self.is_over = False
        self.has_timed_out = False
        self._callback_id = new_callback_id()
        self._secrets = [*secret_values(approved, tool.schema), self._callback_id]
        checkpoint = self._read_checkpoints() if call.starts > 1 else None
        if isinstance(tool.parameters, Signature) and tool.parameters.context_names:
            tool_context = self._tool_context(checkpoint)
            self.values = values | dict.fromkeys(tool.parameters.context_names, tool_context)

    def begin(self) -> None:
        self.deadline = time.monotonic() + (self.tool.timeout or math.inf)
        threading.Thread(target=self._run, name=f"tool-{self.tool.name}", daemon=True).start()

    def _is_abandoned(self) -> bool:
        return self.has_timed_out or self.context.lease.lost.is_set()

    def _read_checkpoints(self) -> Checkpoint | None:
        """Return the latest checkpoint. Collect the secrets of all, since the state may hold one."""
        latest = None
        for saved in self.call.checkpoints.select_related("request__callback").order_by("pk"):
            hitl_request, answer = saved.request, saved.request.value
            self._secrets.extend(secret_values(answer, hitl_request.schema or {}))
            with suppress(Callback.DoesNotExist):
                answer = hitl_request.callback.payload
                self._secrets.extend([hitl_request.callback.callback_id, *credentials_in(answer)])
            latest = Checkpoint(saved.state, answer, hitl_request.decision, hitl_request.resolved_by_name)
        return latest

    def _tool_context(self, checkpoint: Checkpoint | None) -> ToolContext:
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
            redirect_uri=settings.SAYSO_URL + reverse("api-1:oauth_redirect"),
            _block_id=self.call.block_id,
            _add=self._show,
            _is_aborted=self._is_abandoned,
        )

    def _show(self, event: BlockEvent) -> None:
        if not self._is_abandoned():
            self.context.events.add(replace(event, data=redact(event.data, self._secrets)))

    def _run(self) -> None:
        try:
            result = self._call_tool()
            connection.close()  # The tool may have left its connection in any state.
            if result is not None:
                self._store_or_fail(result)
        except (DatabaseError, NotFound) as error:
            # The scheduler will find the call started but not finished, and treat it as a crash.
            logger.warning("The result of %s was not stored: %s", self.tool.name, error)
        finally:
            connection.close()
            self.is_over = True
            self.context.lease.wake_up.set()

    def _call_tool(self) -> Outcome | Suspend | None:
        try:
            value = self.tool.function(**self.values)
            if inspect.isawaitable(value):
                value = asyncio.run(self._await(value))
            return outcomes.from_return(value, self.tool.max_output, self._secrets)
        except Suspend as suspension:
            return suspension
        except BaseException as error:  # Even `sys.exit()` in a tool only fails its call.
            if isinstance(error, asyncio.CancelledError) and self._is_abandoned():
                return None
            return outcomes.from_error(error, self.tool.max_output, self._secrets)

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        """Cancel only an idempotent tool: any other might be left half done."""
        task = asyncio.ensure_future(awaitable)
        while self.tool.idempotent and not task.done():
            await asyncio.wait([task], timeout=0.1)
            if self._is_abandoned():
                task.cancel()
                break
        return await task

    def _store_or_fail(self, result: Outcome | Suspend) -> None:
        """Always store a result. Without one the call looks crashed, and may be rerun for ever."""
        try:
            self.store_outcome(result)
        except (DatabaseError, NotFound):
            raise
        except Exception as error:
            failure = outcomes.from_error(error, self.tool.max_output, self._secrets)
            self.store_outcome(
                Outcome(f"The tool ran, but what it gave cannot be kept. {failure.output}", "failed")
            )

    @transaction.atomic
    def store_outcome(self, result: Outcome | Suspend) -> None:
        run = lock(self.call.invocation)
        (call,) = tool_calls.open_calls(run, id=self.call.id)
        if call.stage != Stage.RUNNING or call.starts != self.call.starts:
            late = result if isinstance(result, Outcome) else Outcome("It stopped to ask a person.", "failed")
            tool_calls.record_late_result(call, self.call, late)
            return
        self.context.events.write(run)
        if isinstance(result, Suspend):
            self._suspend(call, result)
        elif result.traceback:
            retry_or_finish(call, self.tool, result)
        else:
            tool_calls.finish(call, result)

    def _suspend(self, call: ToolCall, suspension: Suspend) -> None:
        data = redact(suspension.data, self._secrets)
        if "auth_url" in data and suspension.hitl_type == RequestType.EXTERNAL_AUTH:
            data["auth_url"] = suspension.data["auth_url"]
        question = tool_calls.question_about(
            call,
            suspension.hitl_type,
            data,
            schema=suspension.schema,
            expires_in=suspension.expires_in,
            wakes_alone=True,
        )
        suspend_call(call, question, suspension.state, self._callback_id)
