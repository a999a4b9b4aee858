"""Starts and stops the web server and the Celery worker. In embedded mode one process runs both."""

import errno
import gc
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import NoReturn

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from filelock import FileLock, Timeout

from agentsite.celery import app
from agentsite.monitoring.health import warn_of_differing_keys
from runs.live import bus
from runs.worker import lease_renewal, sweep

logger = logging.getLogger(__name__)


def serve(host: str, port: int, when_ready: Callable[[], None]) -> NoReturn:
    from daphne.server import twisted_loop  # First, since it installs the reactor that Twisted then uses.

    _allow_many_sockets()
    listener = _listen(host, port)
    _adopt_address(host, listener.getsockname()[1])
    from agentsite.asgi import application
    from agentsite.server.limits import LimitedServer

    import_module(settings.ROOT_URLCONF)
    bus.use_loop(twisted_loop)
    with lock_home():
        if settings.SAYSO_SCALED:
            warn_of_differing_keys()
            _shorten_switch_interval()
        else:
            sweep.forget_previous_process()
            start_worker()
        when_ready()
        connection.close()
        gc.freeze()  # Objects made at start-up are never freed, so collections can skip them.
        LimitedServer(application, listener).run()
        stop()


def start_worker() -> None:
    """Run a Celery worker in threads of this process."""
    _shorten_switch_interval()
    app.loader.import_default_modules()
    controller = app.WorkController(
        pool_cls="threads",
        concurrency=settings.SAYSO_THREADS,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )

    def work() -> None:
        try:
            controller.start()
        finally:
            # Better to be restarted than to look alive while no run advances.
            logger.critical("The Celery worker stopped.")
            os._exit(1)

    threading.Thread(target=work, name="celery", daemon=True).start()
    lease_renewal.start()
    sweep.start()
    if settings.SAYSO_SLACK:
        from reviews.notifications.slack import socket_mode

        socket_mode.this_process().start()


def _shorten_switch_interval() -> None:
    # A thread gives up the GIL at each query. By default it may wait 5 ms to get it back from a busy one.
    sys.setswitchinterval(0.0002)


def stop() -> NoReturn:
    lease_renewal.drain(settings.SAYSO_DRAIN_SECONDS)
    if settings.SAYSO_SLACK:
        from reviews.notifications.slack import socket_mode

        socket_mode.this_process().stop()
    sys.stdout.flush()
    os._exit(0)  # A normal exit would wait for tools that are still running in the pool's threads.


def _allow_many_sockets() -> None:
    """Most shells allow 1,024 open files, and each socket and long poll takes one."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise CommandError(
                f"Port {port} is in use. Stop what holds it, or pick another with --port."
            ) from None
        raise CommandError(f"Cannot listen on {host}:{port} ({error}). Check --host and --port.") from None
    listener.setblocking(False)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    return listener


def _adopt_address(host: str, port: int) -> None:
    """Without SAYSO_URL, links use the address that this process listens on."""
    everywhere = host in ("0.0.0.0", "::")
    name = "127.0.0.1" if everywhere else f"[{host}]" if ":" in host else host
    settings.ALLOWED_HOSTS.append(name)
    if not settings.SAYSO_URL_IS_SET:
        settings.SAYSO_URL = f"http://{name}:{port}"
        if everywhere:
            print(
                "Other machines are refused until SAYSO_URL names the address that they use.", file=sys.stderr
            )


def lock_home() -> AbstractContextManager[object]:
    """In embedded mode, lock the home so that no other server can use it."""
    if settings.SAYSO_SCALED:
        return nullcontext()
    try:
        return FileLock(settings.SAYSO_HOME / "serve.lock").acquire(0)
    except Timeout:
        raise CommandError(
            f"Another server is using {settings.SAYSO_HOME}. Embedded mode is one process: stop the other, "
            "set another SAYSO_HOME, or set DATABASE_URL and REDIS_URL to run several."
        ) from None
