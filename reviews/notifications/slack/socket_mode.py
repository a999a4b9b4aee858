"""The three threads of a worker in which Slack is on. Only the holder of the lease connects and sends."""

import logging
import time
from contextlib import suppress
from functools import cache

from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.utils import timezone
from slack_sdk.socket_mode import SocketModeClient
from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from reviews.notifications.slack import api, clicks, envelopes
from reviews.notifications.slack.lease import Lease, forget_previous_holder
from reviews.notifications.slack.sender import Sender
from runs.protocol.strict_json import Json
from runs.worker.lease_renewal import start_thread

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 60
STEADY_SECONDS = 10  # A connection that ends sooner counts as a failure, so that Slack is not hammered.
RECEIVE_BYTES = 65_536  # The SDK recurses once for each read of a frame.


class _Client(SocketModeClient):
    def issue_new_wss_url(self) -> str:
        # After a 429 the SDK's own would sleep, and then connect even if the lease had been lost.
        return api.socket_address()


class Service:
    def __init__(self) -> None:
        self.lease = Lease()
        self.client: SocketModeClient | None = None
        self.sender: Sender | None = None
        self._is_stopped = self._is_reported_connected = False
        self._failures, self._retry_at, self._connected_at = 0, 0.0, 0.0
        self._socket_error = ""

    def start(self) -> None:
        if not settings.SAYSO_SCALED:
            forget_previous_holder()
        # Apart, so that a slow call to Slack delays neither a renewal nor a reconnection.
        start_thread("slack-lease", TICK_SECONDS, self.keep_lease)
        start_thread("slack-socket", TICK_SECONDS, self.keep_connected)
        start_thread("slack-sender", TICK_SECONDS, self.send_due)

    def stop(self) -> None:
        """Let another worker take over at once. The socket closes with the process."""
        self._is_stopped = True
        with suppress(DatabaseError):
            self.lease.release()

    def keep_lease(self) -> None:
        if not self._is_stopped:
            self.lease.keep()

    def send_due(self) -> None:
        if (sender := self.sender) and self.lease.is_held():
            clicks.finish_due(sender.workspace)
            sender.send_due()

    def keep_connected(self) -> None:
        if not self.lease.is_held():
            self.hang_up()
        elif self.client and self.client.is_connected():
            if not self._is_reported_connected:
                self.lease.report(connected_at=timezone.now())
                self._is_reported_connected = True
            if time.monotonic() - self._connected_at > STEADY_SECONDS:
                self._failures = 0
        elif self._is_reported_connected:
            self.lease.report(connected_at=None)
            self._is_reported_connected = False
        elif time.monotonic() >= self._retry_at:
            self._reconnect()

    def hang_up(self) -> None:
        client, self.client, self.sender = self.client, None, None
        self._is_reported_connected = False
        if client:
            client.close()

    def _reconnect(self) -> None:
        self._failures += 1
        pause: float = min(2 ** min(self._failures - 1, 10), LONGEST_BACKOFF_SECONDS)
        try:
            self._connect()
            self._connected_at = time.monotonic()
        except api.SlackFailure as failure:
            pause = failure.retry_after or pause
            logger.warning("Not connected to Slack. The next try is in %g s. %s", pause, failure)
            self.lease.report(connected_at=None, error=str(failure), error_at=timezone.now())
        finally:
            self._retry_at = time.monotonic() + pause

    def _connect(self) -> None:
        if self.sender is None:
            workspace = api.identify()
            self.lease.report(team_name=workspace.name)
            clicks.take_over()
            self.sender = Sender(workspace, self.lease.is_held)
        if self.client is None:
            self.client = _Client(
                settings.SAYSO_SLACK_APP_TOKEN,
                web_client=api.web_client(),
                auto_reconnect_enabled=False,
                receive_buffer_size=RECEIVE_BYTES,
                on_error_listeners=[self._note_error],
            )
            self.client.socket_mode_request_listeners.append(self._receive)
        connection.close()
        self._socket_error = "the handshake was refused"
        self.client.connect_to_new_endpoint()
        if not self.client.is_connected():
            raise api.SlackFailure(f"Slack’s WebSocket could not be opened: {self._socket_error}.")

    def _note_error(self, error: Exception) -> None:
        self._socket_error = str(error)[:150]

    def _receive(self, client: BaseSocketModeClient, envelope: SocketModeRequest) -> None:
        def acknowledge(payload: Json | None) -> None:
            client.send_socket_mode_response(SocketModeResponse(envelope.envelope_id, payload))

        try:
            if sender := self.sender:
                envelopes.receive(envelope.type, envelope.payload, sender.workspace, acknowledge)
        except Exception:
            logger.exception("Could not handle what Slack sent")
        finally:
            connection.close()


this_process = cache(Service)
