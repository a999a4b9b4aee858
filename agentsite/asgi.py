"""The ASGI application. Websockets and long polls run on the event loop, so that they hold no thread."""

from asgiref.sync import sync_to_async
from channels.routing import ProtocolTypeRouter, URLRouter
from channels.sessions import CookieMiddleware
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase
from django.urls import re_path

from agentsite.back_pressure import PeopleFirst
from runs.consumers.base import PageSocket
from runs.urls import socket_urlpatterns, waiting_urlpatterns

REPORTS_AT_ONCE = 4 if settings.SAYSO_SCALED else 2  # On PostgreSQL, a report also waits for the network.


class OneHopHandler(ASGIHandler):
    """Runs all middleware and the view in one thread hop. Django's handler hops for each middleware step."""

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)


application = ProtocolTypeRouter(
    {
        "http": URLRouter([*waiting_urlpatterns, re_path("", PeopleFirst(OneHopHandler(), REPORTS_AT_ONCE))]),  # type: ignore[arg-type]
        "websocket": CookieMiddleware(URLRouter([*socket_urlpatterns, re_path("", PageSocket.as_asgi())])),
    }
)
