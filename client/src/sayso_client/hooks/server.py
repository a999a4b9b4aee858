"""Calls to Sayso's API on one connection. Importing httpx would take longer than the whole hook."""

import http.client
import json
import os
import time
from base64 import b64encode
from urllib.parse import unquote, urlsplit

from sayso_client.encoding import Json, describe
from sayso_client.errors import Refused, SaysoError, Unreachable
from sayso_client.hooks.credentials import Credentials

REPLY_SECONDS = 30.0
RETRY_SECONDS = 3.0


class Server:
    def __init__(self, credentials: Credentials) -> None:
        self.url, self._token = credentials
        self._connection = _connect(self.url)

    def get(self, path: str, *, retry_for: float = RETRY_SECONDS) -> Json:
        return self._send("GET", path, None, {}, retry_for)

    def post(self, path: str, body: Json, *, key: str = "", retry_for: float = RETRY_SECONDS) -> Json:
        """`key` is the idempotency key, which makes a retry safe. By default each call has a new one."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": key or new_id()}
        return self._send("POST", path, json.dumps(body).encode(), headers, retry_for)

    def _send(self, method: str, path: str, body: bytes | None, headers: Json, retry_for: float) -> Json:
        target = f"{urlsplit(self.url).path}/api/v1{path}"
        headers = headers | {"Authorization": f"Bearer {self._token}", "User-Agent": "sayso-hook"}
        last_try, pause = time.monotonic() + retry_for, 0.05
        while True:
            try:
                self._connection.request(method, target, body, headers)
                response = self._connection.getresponse()
                content = response.read()
            except (OSError, http.client.HTTPException) as error:
                self._connection.close()
                cause = describe(error)
            else:
                if response.status < 500 and response.status not in (408, 429):
                    return self._parse(response.status, content)
                cause = f"it answered {response.status}"
            if time.monotonic() >= last_try:
                raise Unreachable(f"Sayso at {self.url} cannot be reached ({cause}).")
            time.sleep(pause)
            pause = min(pause * 2, 1.0)

    def _parse(self, status: int, content: bytes) -> Json:
        try:
            reply = json.loads(content)
            if status < 300 and isinstance(reply, dict):
                return reply
            code, message = reply["error"]["code"], reply["error"]["message"]
        except (ValueError, KeyError, TypeError):
            code, message = "unexpected_reply", f"{self.url} does not answer like Sayso. Check SAYSO_URL."
        raise Refused(status, code, message)


def require_agent_token(credentials: Credentials) -> None:
    """Whoever may read the rules may also approve, and the agent's commands can read its token."""
    try:
        Server(credentials).get("/rules?limit=1", retry_for=0)
    except Refused as error:
        if error.status == 403 and error.code != "unexpected_reply":
            return
        if error.status != 401:
            raise
        fault = f"Sayso at {credentials.url} does not accept the token."
    else:
        fault = "The token is a person's, so the agent could approve its own calls with it."
    raise SaysoError(f"{fault} Set SAYSO_TOKEN to one from `sayso token --agent NAME`, and install with it.")


def new_id() -> str:
    return os.urandom(16).hex()


def _connect(url: str) -> http.client.HTTPConnection:
    address = urlsplit(url).netloc
    if urlsplit(url).scheme == "http":
        return http.client.HTTPConnection(address, timeout=REPLY_SECONDS)
    from urllib.request import getproxies, proxy_bypass

    proxy_url = getproxies().get("https")
    if not proxy_url or proxy_bypass(address):
        return http.client.HTTPSConnection(address, timeout=REPLY_SECONDS)
    proxy = urlsplit(proxy_url if "//" in proxy_url else f"//{proxy_url}")
    connection = http.client.HTTPSConnection(proxy.hostname or "", proxy.port or 80, timeout=REPLY_SECONDS)
    login = b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode()).decode()
    headers = {"Proxy-Authorization": f"Basic {login}"} if proxy.username else {}
    connection.set_tunnel(address, headers=headers)
    return connection
