"""The gateway's connection to the server behind it.

Messages pass unchanged when the client and the server share an era of MCP. The old era opens with
`initialize`. In the new era, from 2026-07-28, each request carries its version in `_meta` instead.
"""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import (
    CLIENT_CAPABILITIES_META_KEY,
    CLIENT_INFO_META_KEY,
    METHOD_NOT_FOUND,
    PROTOCOL_VERSION_META_KEY,
    SERVER_INFO_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
    jsonrpc_message_adapter,
)
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION, LATEST_MODERN_VERSION

from sayso_client.encoding import Json, without_none

Send = Callable[[Json], Awaitable[None]]

OWN_ID = "sayso-"
PROBE_SECONDS = 20  # Some old servers never answer a method that they do not know.
GATEWAY_INFO = {"name": "sayso-mcp", "version": "1"}
ENVELOPE = (PROTOCOL_VERSION_META_KEY, CLIENT_CAPABILITIES_META_KEY, CLIENT_INFO_META_KEY)
UNCACHED = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def wrap(message: Json, metadata: Any = None) -> Any:
    return SessionMessage(jsonrpc_message_adapter.validate_python({"jsonrpc": "2.0"} | message), metadata)


def unwrap(received: Any) -> Json:
    message: Json = received.message.model_dump(by_alias=True, exclude_unset=True)
    return message


def new_id() -> str:
    return f"{OWN_ID}{uuid.uuid4().hex}"


def params_of(message: Json) -> Json:
    return message.get("params") or {}


def meta_of(params: Json) -> Json:
    meta = params.get("_meta")
    return meta if isinstance(meta, dict) else {}


def envelope_of(params: Json) -> Json:
    """What marks a request as of the new era. It is empty in the old one."""
    meta = meta_of(params)
    return {key: meta[key] for key in ENVELOPE if key in meta} if PROTOCOL_VERSION_META_KEY in meta else {}


class Upstream:
    def __init__(self, write_stream: Any) -> None:
        self._write_stream = write_stream
        self._replies: dict[str, asyncio.Future[Json]] = {}
        self._is_open = False
        self._translates_to: Literal["old", "new"] | None = None
        self._handshake: Json = {}  # An old server's result for `initialize`.
        self._envelope: Json = {}  # Added to an old client's requests, for a new server.

    async def send(self, message: Json, schema: Any = None) -> None:
        """`schema` is a called tool's. It says which arguments an HTTP server wants as headers too."""
        if "method" in message and "id" in message and self._translates_to:
            params = params_of(message)
            meta = {key: value for key, value in meta_of(params).items() if key not in ENVELOPE}
            message = message | {"params": params | {"_meta": meta | self._envelope}}
        metadata = ClientMessageMetadata(headers=self._headers(message, schema))
        await self._write_stream.send(wrap(message, metadata))

    async def request(self, method: str, params: Json, request_id: str = "", schema: Any = None) -> Json:
        """Make a request of the gateway's own, and return `{"result": ...}` or `{"error": ...}`."""
        request_id = request_id or new_id()
        reply: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._replies[request_id] = reply
        try:
            await self.send({"id": request_id, "method": method, "params": params}, schema)
            return await reply
        finally:
            del self._replies[request_id]

    async def receive(self, message: Json) -> Json | None:
        """Return the server's message as the client should get it, or None if it is not for the client."""
        is_translated = self._translates_to == "old"
        if "method" in message:
            if is_translated and "id" in message:  # A client of the new era takes no requests.
                refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
                await self.send(
                    {"id": message["id"]} | ({"result": {}} if message["method"] == "ping" else refusal)
                )
                return None
            return None if is_translated and message["method"] != "notifications/progress" else message
        if str(message["id"]).startswith(OWN_ID):
            if (reply := self._replies.get(message["id"])) and not reply.done():
                reply.set_result({key: message[key] for key in ("result", "error") if key in message})
            return None
        return (
            message | {"result": UNCACHED | message["result"]}
            if is_translated and "result" in message
            else message
        )

    async def negotiate(self, message: Json) -> Json | None:
        """Settle the eras. Return the reply to a client's request, unless it must be passed on."""
        method, params = message["method"], params_of(message)
        if method == "initialize":
            return await self._initialize(params)
        if self._translates_to == "new" and method in ("ping", "logging/setLevel"):
            return {"result": {}}
        if not (envelope := envelope_of(params)):
            return None
        if not self._is_open:
            discovery = await self._discover(envelope)
            if _is_from_new_era(discovery):
                self._is_open = True
                return discovery if method == "server/discover" else None
            capabilities = envelope.get(CLIENT_CAPABILITIES_META_KEY) or {}
            if method == "server/discover" and {"roots", "sampling", "elicitation"} & set(capabilities):
                # The client now falls back to `initialize`, and so keeps what a translation would lose.
                return discovery
            if refusal := await self._open_old_server(envelope):
                return refusal
        if self._translates_to == "old" and method == "server/discover":
            meta = {SERVER_INFO_META_KEY: self._handshake.get("serverInfo", GATEWAY_INFO)}
            versions = {"supportedVersions": [LATEST_MODERN_VERSION], "_meta": meta}
            return {"result": UNCACHED | versions | _translatable(self._handshake)}
        return None

    def takes_notification(self, method: str) -> bool:
        return self._translates_to != "new" or method == "notifications/cancelled"

    async def _initialize(self, params: Json) -> Json:
        if self._translates_to == "old":  # The client fell back after all.
            self._translates_to = None
            return {"result": self._handshake}
        reply = await self.request("initialize", params)
        if "result" in reply:
            self._is_open, self._handshake = True, reply["result"]
            return reply
        envelope = {
            PROTOCOL_VERSION_META_KEY: LATEST_MODERN_VERSION,
            CLIENT_CAPABILITIES_META_KEY: {},
            CLIENT_INFO_META_KEY: params.get("clientInfo", GATEWAY_INFO),
        }
        found = (await self._discover(envelope)).get("result", {})
        if LATEST_MODERN_VERSION not in found.get("supportedVersions", ()):
            return reply
        self._is_open, self._translates_to, self._envelope = True, "new", envelope
        asked = params.get("protocolVersion")
        version = asked if asked in HANDSHAKE_PROTOCOL_VERSIONS else LATEST_HANDSHAKE_VERSION
        server = meta_of(found).get(SERVER_INFO_META_KEY, GATEWAY_INFO)
        return {"result": {"protocolVersion": version, "serverInfo": server} | _translatable(found)}

    async def _discover(self, envelope: Json) -> Json:
        try:
            return await asyncio.wait_for(self.request("server/discover", {"_meta": envelope}), PROBE_SECONDS)
        except asyncio.TimeoutError:
            return {"error": {"code": METHOD_NOT_FOUND, "message": "The server did not answer."}}

    async def _open_old_server(self, envelope: Json) -> Json | None:
        """Make the handshake for a client of the new era. Return the error, if it fails."""
        client = envelope.get(CLIENT_INFO_META_KEY) or GATEWAY_INFO
        offer = {"protocolVersion": LATEST_HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": client}
        reply = await self.request("initialize", offer)
        if "error" in reply:
            # A new server that was only slow to start has answered the probe by now, and refuses this.
            self._is_open = _is_from_new_era(reply)
            return None if self._is_open else reply
        self._is_open, self._translates_to, self._handshake = True, "old", reply["result"]
        await self.send({"method": "notifications/initialized"})
        return None

    def _headers(self, message: Json, schema: Any) -> dict[str, str]:
        """For HTTP. They are made from the message as it is sent, so they match edited arguments."""
        params = params_of(message)
        version = meta_of(params).get(PROTOCOL_VERSION_META_KEY)
        if version is None or "method" not in message:
            agreed = self._handshake.get("protocolVersion")
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: agreed} if agreed else {}
        method = message["method"]
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: str(version), inbound.MCP_METHOD_HEADER: method}
        name = params.get(
            "taskId" if method.startswith("tasks/") else inbound.NAME_BEARING_METHODS.get(method, "")
        )
        if isinstance(name, str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        if schema and not inbound.find_invalid_x_mcp_header(schema):
            headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params["arguments"])
        return headers


def _is_from_new_era(reply: Json) -> bool:
    if "result" in reply:
        versions = reply["result"].get("supportedVersions", ())
    elif reply["error"]["code"] == UNSUPPORTED_PROTOCOL_VERSION:
        versions = (reply["error"].get("data") or {}).get("supported", ())
    else:
        return False
    return bool(set(versions) - set(HANDSHAKE_PROTOCOL_VERSIONS))


def _translatable(opening: Json) -> Json:
    """What a server offers that works across eras. Subscriptions and logs do not."""
    offered = opening.get("capabilities", {})
    kept: Json = {name: {} for name in ("tools", "resources", "prompts", "completions") if name in offered}
    return without_none(capabilities=kept, instructions=opening.get("instructions"))
