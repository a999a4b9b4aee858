from argparse import SUPPRESS, ArgumentParser
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import BaseCommand

from agentsite.server import development, serving
from runs.hosted import registry
from runs.views.signin import setup_link


class Command(BaseCommand):
    help = "Serve the pages and the API. In embedded mode, run the agents too."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument(
            "--develop", action="store_true", help="Reload on changes and show debug pages. Local only."
        )
        parser.add_argument("--child", action="store_true", help=SUPPRESS)  # Set by --develop.

    def handle(self, *args: Any, host: str, port: int, develop: bool, child: bool, **options: Any) -> None:
        if develop:
            development.refuse_in_deployment(host)
            if not child:
                arguments = ["serve", "--develop", "--child", f"--host={host}", f"--port={port}"]
                development.restart_on_change(arguments)
                return
            development.enable_debugging()
        registry.load()
        serving.serve(host, port, self.greet)

    def greet(self) -> None:
        mode = "scaled" if settings.SAYSO_SCALED else f"embedded, home {settings.SAYSO_HOME}"
        self.stdout.write(f"Sayso is at {settings.SAYSO_URL} ({mode})")
        if agents := registry.load():
            self.stdout.write(f"Agents: {', '.join(agents)}")
        if not User.objects.exists():
            self.stdout.write(f"Create the first admin with this one-time link:\n\n  {setup_link()}\n")
        self.stdout.flush()
