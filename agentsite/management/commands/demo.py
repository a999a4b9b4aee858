import os
import threading
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from agentsite.demo import scenario, script
from agentsite.demo.model_server import SCRIPTED, ModelServer
from agentsite.server import serving
from runs.hosted import registry
from runs.views.signin import demo_link


class Command(BaseCommand):
    help = "Serve a demo with sample agents, in a separate home."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        if not settings.SAYSO_MODEL:
            settings.SAYSO_MODEL, settings.SAYSO_SCRIPTED = SCRIPTED, True
            os.environ.update(OPENAI_BASE_URL=ModelServer(script.reply).url, OPENAI_API_KEY="none")
        self.stdout.write(scenario.add_coder(), ending="")
        registry.load()
        serving.serve("127.0.0.1", port, self.greet)

    def greet(self) -> None:
        visitor = scenario.prepare()
        threading.Thread(target=scenario.start_runs, args=(visitor,), name="demo", daemon=True).start()
        hint = "; set SAYSO_MODEL for a real one" if settings.SAYSO_SCRIPTED else ""
        self.stdout.write(
            f"The demo's tools act on a sample shop and sample folders in {settings.SAYSO_HOME}\n"
            f"Its model is {settings.SAYSO_MODEL}{hint}. Sign in with this one-time link:\n\n"
            f"  {demo_link(visitor)}\n\n"
        )
        self.stdout.flush()
