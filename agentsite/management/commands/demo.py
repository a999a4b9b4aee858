import os
import threading
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from agentsite.demo import script, stage
from agentsite.demo.model_server import SCRIPTED, ModelServer
from agentsite.server import serving
from runs.hosted import registry
from runs.views.signin import demo_link


class Command(BaseCommand):
    help = "Serve with sample agents at work, in a home of its own."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        if not settings.SAYSO_MODEL:
            settings.SAYSO_MODEL, settings.SAYSO_SCRIPTED = SCRIPTED, True
            os.environ.update(OPENAI_BASE_URL=ModelServer(script.reply).url, OPENAI_API_KEY="none")
        registry.load()
        serving.serve("127.0.0.1", port, self.greet)

    def greet(self) -> None:
        visitor = stage.prepare()
        threading.Thread(target=stage.play, args=(visitor,), name="demo", daemon=True).start()
        model = (
            "is scripted; set SAYSO_MODEL for a real one"
            if settings.SAYSO_SCRIPTED
            else f"is {settings.SAYSO_MODEL}"
        )
        self.stdout.write(
            f"The demo's tools act on a sample shop and a scratch folder in {settings.SAYSO_HOME}"
        )
        self.stdout.write(
            f"Its model {model}. Sign in with this one-time link:\n\n  {demo_link(visitor)}\n\n"
        )
        self.stdout.flush()
