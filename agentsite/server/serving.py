"""The web server, and in embedded mode the worker beside it."""

import errno
import gc
import os
import socket
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from importlib import import_module
from typing import NoReturn

from django.conf import settings
from django.core.management import CommandError
from django.db import connection
from filelock import FileLock, Timeout

from agentsite.monitoring.health import warn_of_differing_keys
from agentsite.server import worker
from runs.live import bus
from runs.worker import lease_renewal
from runs.worker.sweep import forget_previous_process


def serve(host: str, port: int, when_ready: Callable[[], None]) -> NoReturn:
    from daphne.server import twisted_loop  # First, since it installs the reactor that Twisted then uses.

    _allow_many_sockets()
    listener = _listen(host, port)
    _adopt_address(host, listener.getsockname()[1])
    from agentsite.asgi import application
    from agentsite.server.limits import GatedServer

    import_module(settings.ROOT_URLCONF)
    bus.use_loop(twisted_loop)
    with only_server():
        if settings.SAYSO_SCALED:
            warn_of_differing_keys()
            worker.share_the_core()
        else:
            forget_previous_process()
            worker.start()
        when_ready()
        connection.close()
        gc.freeze()  # What start-up made lives for good, so no collection need look at it.
        GatedServer(application, listener).run()
        stop()


def stop() -> NoReturn:
    lease_renewal.drain(settings.SAYSO_DRAIN_SECONDS)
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
    """Without SAYSO_URL, links lead to where this process listens."""
    everywhere = host in ("0.0.0.0", "::")
    name = "127.0.0.1" if everywhere else f"[{host}]" if ":" in host else host
    settings.ALLOWED_HOSTS.append(name)
    if not settings.SAYSO_URL_IS_SET:
        settings.SAYSO_URL = f"http://{name}:{port}"
        if everywhere:
            print(
                "Other machines are refused until SAYSO_URL names the address that they use.", file=sys.stderr
            )


def only_server() -> AbstractContextManager[object]:
    """In embedded mode, the home for this process alone."""
    try:
        return (
            nullcontext()
            if settings.SAYSO_SCALED
            else FileLock(settings.SAYSO_HOME / "serve.lock").acquire(0)
        )
    except Timeout:
        raise CommandError(
            f"Another server is using {settings.SAYSO_HOME}. Embedded mode is one process: stop the other, "
            "set another SAYSO_HOME, or set DATABASE_URL and REDIS_URL to run several."
        ) from None
