"""Relays MCP messages, and holds each `tools/call` until Sayso allows it."""

import asyncio
import json
from collections.abc import AsyncIterable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp.types import CONNECTION_CLOSED, INVALID_PARAMS

from sayso_client.client import AsyncSayso
from sayso_client.encoding import Json, describe, logger, without_none
from sayso_client.errors import Aborted, Denied, Refused, SaysoError
from sayso_client.mcp_upstream import Send, Upstream, envelope_of, meta_of, new_id, params_of, unwrap
from sayso_client.permissions import Permission
from sayso_client.runs import AsyncRun

PROGRESS_SECONDS = 5.0
RETRY_SECONDS = 600.0  # How long a call is kept for a client that timed out.
LATEST_ANSWERS = 32
CLAIMS = {
    "readOnlyHint": ("only reads", "can change things"),
    "destructiveHint": ("can destroy data", "destroys nothing"),
    "idempotentHint": ("is safe to repeat", "is not safe to repeat"),
    "openWorldHint": ("reaches outside systems", "reaches no outside system"),
}
RAN_ONCE = "The same call was already open, so both got this one result."


@dataclass(eq=False)
class GatedCall:
    """One call of a tool. It outlives a client's request that timed out, so that a retry can join it."""

    key: str
    params: Json  # From the client's latest request.
    waiters: dict[int | str, Json] = field(default_factory=dict)  # Each request's `params`, by its id.
    has_waiter: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None
    expiry: asyncio.TimerHandle | None = None
    permission: Permission | None = None
    upstream_id: str = ""  # Set once the server has the call.
    request_state: str = ""  # Set while the client owes the input that the server asked for.
    progress: int = 0
    reply: Json | None = None  # Kept until a client takes it.


class Gateway:
    def __init__(self, sayso: AsyncSayso, name: str, upstream: Upstream, to_client: Send) -> None:
        self._sayso, self._name, self._upstream, self._to_client = sayso, name, upstream, to_client
        self._run: AsyncRun | None = None
        self._run_lock = asyncio.Lock()
        self._calls: dict[str, GatedCall] = {}
        self._answered: dict[int | str, GatedCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def read_client(self, stream: AsyncIterable[Any]) -> None:
        async for received in stream:
            if not isinstance(received, Exception):  # The transport has answered a malformed message.
                await self._from_client(unwrap(received))

    async def read_server(self, stream: AsyncIterable[Any]) -> None:
        async for received in stream:
            if isinstance(received, Exception) or not (
                message := await self._upstream.receive(unwrap(received))
            ):
                continue
            token = params_of(message).get("progressToken")
            call = next((each for each in self._calls.values() if token and each.upstream_id == token), None)
            if call and message.get("method") == "notifications/progress":
                await self._relay_progress(call, params_of(message))
            else:
                await self._to_client(message)

    async def close(self, error: str | None) -> None:
        """Withdraw what still waits, and end the run."""
        reason = error or "The MCP client disconnected."
        for call in list(self._calls.values()):
            for request_id in list(call.waiters) if error else ():
                await self._to_client(
                    {"id": request_id, "error": {"code": CONNECTION_CLOSED, "message": error}}
                )
            self._drop(call, reason)
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=10)
        if self._run:
            self._run.error = error
            await self._run.__aexit__(None, None, None)

    async def _from_client(self, message: Json) -> None:
        method, params = message.get("method"), params_of(message)
        if method is None:
            await self._upstream.send(message)
        elif "id" in message:
            if reply := await self._upstream.negotiate(message):
                await self._to_client({"id": message["id"]} | reply)
            elif method == "tools/call":
                await self._join(message["id"], params)
            else:
                await self._upstream.send(message)
        elif method == "tools/call":
            logger.warning("A tools/call without an id was dropped.")
        elif method == "notifications/cancelled" and self._cancel(params):
            return
        elif self._upstream.takes_notification(method):
            await self._upstream.send(message)

    async def _join(self, request_id: int | str, params: Json) -> None:
        name, arguments = params.get("name"), params.get("arguments")
        key = json.dumps([name, arguments or {}], sort_keys=True)
        call, state = self._calls.get(key), params.get("requestState")
        problem = None
        if not (name and isinstance(name, str) and isinstance(arguments, dict | None)):
            problem = "A call needs a `name`, and `arguments` that are an object."
        elif state and not (call and call.upstream_id):
            problem = "This `requestState` is not from an open call with these arguments. Call without it."
        if problem:
            await self._to_client({"id": request_id, "error": {"code": INVALID_PARAMS, "message": problem}})
            return
        if call is None:
            call = self._calls[key] = GatedCall(key, params)
            call.task = self._spawn(self._handle(call))
        if state and state == call.request_state:
            call.request_state, call.reply = "", None
        if call.expiry:
            call.expiry.cancel()
        call.params = call.waiters[request_id] = params
        if call.reply:
            await self._answer(call, call.reply)
        else:
            call.has_waiter.set()

    def _cancel(self, params: Json) -> bool:
        """Return whether the cancelled request was a tool call."""
        request_id = params.get("requestId")
        if not isinstance(request_id, int | str):
            return False
        # MCP has one message for a timeout and for a change of mind. Only the reason tells them apart.
        reason = str(params.get("reason")).lower()
        is_timeout = any(words in reason for words in ("timeout", "timed out", "deadline"))
        call = next((each for each in self._calls.values() if request_id in each.waiters), None)
        if call is None:
            call = self._answered.pop(request_id, None)
            if call and is_timeout and self._calls.setdefault(call.key, call) is call:
                self._keep_for_retry(call)  # The reply crossed the cancellation, so the client ignored it.
            return call is not None
        del call.waiters[request_id]
        if not call.waiters:
            if is_timeout:
                self._keep_for_retry(call)
            else:
                self._drop(call, "The MCP client cancelled the call.")
        return True

    def _keep_for_retry(self, call: GatedCall) -> None:
        call.has_waiter.clear()
        if call.expiry:
            call.expiry.cancel()
        reason = "The MCP client stopped waiting, and did not call again."
        call.expiry = asyncio.get_running_loop().call_later(RETRY_SECONDS, self._drop, call, reason)

    def _drop(self, call: GatedCall, reason: str) -> None:
        if self._calls.get(call.key) is call:
            del self._calls[call.key]
        call.waiters.clear()
        call.has_waiter.clear()
        self._spawn(self._withdraw(call, reason))

    async def _withdraw(self, call: GatedCall, reason: str) -> None:
        assert call.task
        # A request that is being opened must get its id first, or it would stay in the inbox.
        while call.permission and call.permission.request is None and not call.task.done():
            await asyncio.sleep(0.05)
        if call.task.done():
            return
        if call.permission and not call.upstream_id:
            await self._sayso.connection.aperform(call.permission.withdrawing(reason))
        call.task.cancel()
        if call.permission and not call.permission.block.has_ended:
            unknown = " It may have run." if call.upstream_id else ""
            call.permission.block.end("failed" if unknown else "skipped", f"{reason}{unknown}")
        if call.upstream_id:
            params = {"requestId": call.upstream_id, "reason": reason}
            with suppress(Exception):  # The server may be gone.
                await self._upstream.send({"method": "notifications/cancelled", "params": params})

    async def _handle(self, call: GatedCall) -> None:
        notes: list[str] = []
        try:
            reply = await self._ask_and_run(call, notes)
        except Denied as denial:
            reply = _tool_error(str(denial))
        except Aborted:
            reply = _tool_error("Not run: this connection's run was ended in Sayso. Stop, and tell the user.")
        except SaysoError as error:
            reply = _tool_error(f"Not run, because it could not be approved. {error}")
        except Exception as error:
            logger.exception("The gateway failed.")
            outcome = "It may have run" if call.upstream_id else "Not run"
            reply = _tool_error(f"{outcome}: sayso-mcp failed ({describe(error)}).")
        await self._answer(call, _with_notes(reply, notes))

    async def _ask_and_run(self, call: GatedCall, notes: list[str]) -> Json:
        tool = await self._find_tool(call.params)
        run = await self._open_run()
        notes += [guidance.message for guidance in await run.guidance()]
        schema = tool.get("inputSchema")
        try:
            permission = await self._decide(call, run, tool, schema)
        except Refused as error:
            if not (schema and error.status == 422 and error.message.startswith("schema")):
                raise
            # A schema that Sayso cannot read must not make the tool unusable.
            permission = await self._decide(call, run, tool, None)
        # A tool runs only while a client waits for it. Spending can take long, if the run is paused.
        await call.has_waiter.wait()
        await permission.astart()
        reply = await self._call_server(call, permission.arguments, schema)
        result = reply.get("result", {})
        permission.result(_shown(reply), is_error="error" in reply or result.get("isError") is True)
        if permission.decision and permission.decision.note:
            notes.insert(0, permission.decision.note)
        return reply

    async def _find_tool(self, params: Json) -> Json:
        """Listed for each call, because a server can change its tools without a notification."""
        meta = {"_meta": envelope} if (envelope := envelope_of(params)) else {}
        cursors: list[Any] = [None]
        while True:
            reply = await self._upstream.request("tools/list", meta | without_none(cursor=cursors[-1]))
            if "error" in reply:
                raise SaysoError(f"The server did not list its tools: {reply['error']['message']}")
            for tool in reply["result"].get("tools", ()):
                if tool.get("name") == params["name"]:
                    return dict(tool)
            if (cursor := reply["result"].get("nextCursor")) in cursors:
                return {}
            cursors.append(cursor)

    async def _open_run(self) -> AsyncRun:
        """One run holds the connection's calls. It is replaced only if it could not be reported."""
        async with self._run_lock:
            if self._run is None or (self._run.reporter.failure and not self._run.aborted):
                self._run = self._sayso.run(self._name, f"Calls to the MCP server {self._name}")
                await self._run.__aenter__()
            return self._run

    async def _decide(self, call: GatedCall, run: AsyncRun, tool: Json, schema: Any) -> Permission:
        permission = call.permission = run.permission(
            call.params["name"],
            call.params.get("arguments"),
            schema=schema if isinstance(schema, dict) else None,
            message=_claims(tool),
            metadata=without_none(mcp_server=self._name, annotations=tool.get("annotations")),
        )
        progress = self._spawn(self._send_progress(call, permission))
        try:
            await self._sayso.connection.aperform(permission.deciding())
        finally:
            progress.cancel()
        return permission

    async def _call_server(self, call: GatedCall, arguments: Json, schema: Any) -> Json:
        """Only the approved arguments are sent, also when the server asks the client for more input."""
        continuation: Json = {}
        while True:
            await call.has_waiter.wait()
            call.upstream_id = new_id()
            meta = meta_of(call.params)
            if "progressToken" in meta:  # A retry has another token, so the server gets the gateway's.
                meta = meta | {"progressToken": call.upstream_id}
            if continuation:
                continuation["inputResponses"] = call.params.get("inputResponses")
            params = without_none(
                name=call.params["name"],
                arguments=arguments,
                task=call.params.get("task"),
                _meta=meta or None,
                **continuation,
            )
            reply = await self._upstream.request("tools/call", params, call.upstream_id, schema)
            if reply.get("result", {}).get("resultType") != "input_required":
                return reply
            continuation = {"requestState": reply["result"].get("requestState")}
            call.request_state = new_id()
            await self._answer(call, {"result": reply["result"] | {"requestState": call.request_state}})

    async def _answer(self, call: GatedCall, reply: Json) -> None:
        waiters, call.waiters, call.reply = call.waiters, {}, reply
        if call.request_state:
            self._keep_for_retry(call)
        elif waiters:
            del self._calls[call.key]
            self._answered = dict(
                [*self._answered.items(), *dict.fromkeys(waiters, call).items()][-LATEST_ANSWERS:]
            )
        for position, (request_id, params) in enumerate(waiters.items()):
            own = _with_notes(reply, [RAN_ONCE] if position else [])
            if envelope_of(params) and "result" in own:
                own = {"result": {"resultType": "complete"} | own["result"]}
            await self._to_client({"id": request_id} | own)

    async def _send_progress(self, call: GatedCall, permission: Permission) -> None:
        while permission.request is None:
            await asyncio.sleep(0.05)
        while permission.request.outcome == "pending":
            call.progress += 1
            await self._notify(call, {"progress": call.progress, "message": permission.request.note})
            await asyncio.sleep(PROGRESS_SECONDS)

    async def _relay_progress(self, call: GatedCall, params: Json) -> None:
        # Progress must keep rising, so the server's count starts above the gateway's.
        offset = call.progress and call.progress + 1
        counts = (name for name in ("progress", "total") if isinstance(params.get(name), int | float))
        await self._notify(call, params | {name: params[name] + offset for name in counts})

    async def _notify(self, call: GatedCall, progress: Json) -> None:
        for params in list(call.waiters.values()):
            if (token := meta_of(params).get("progressToken")) is not None:
                await self._to_client(
                    {"method": "notifications/progress", "params": progress | {"progressToken": token}}
                )

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _claims(tool: Json) -> str | None:
    if not tool:
        return "The MCP server does not list this tool."
    hints = tool.get("annotations") or {}
    claims = [words[not hints[hint]] for hint, words in CLAIMS.items() if isinstance(hints.get(hint), bool)]
    return (
        f"The MCP server claims that this tool {', '.join(claims)}. Nobody has checked that."
        if claims
        else None
    )


def _tool_error(text: str) -> Json:
    """A result, because a model reads that, and does not always get to read a protocol error."""
    return {"result": {"content": [{"type": "text", "text": text}], "isError": True}}


def _with_notes(reply: Json, notes: list[str]) -> Json:
    if notes and "error" in reply:
        return {"error": reply["error"] | {"message": "\n\n".join([reply["error"]["message"], *notes])}}
    if not notes or not isinstance(content := reply["result"].get("content"), list):
        return reply
    return {
        "result": reply["result"] | {"content": content + [{"type": "text", "text": each} for each in notes]}
    }


def _shown(reply: Json) -> Any:
    """The reply for the run's page: its text, and a label in place of each image or other part."""
    if "error" in reply:
        return reply["error"]["message"]
    if not (content := reply["result"].get("content")):
        return reply["result"].get("structuredContent", reply["result"])
    return "\n".join(part.get("text", f"[{part.get('type')}]") for part in content)
