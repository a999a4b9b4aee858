import re
import sys
from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from runs.actions.control import EVERY_AGENT, steer
from runs.hosted import registry
from runs.models import Caller, Invocation
from runs.protocol.errors import Invalid

_ADDRESSED = re.compile(r"(\S+):\s+(\S.*)", re.DOTALL)


class Command(BaseCommand):
    help = "Send guidance to a run: TEXT, or each line of standard input."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("id", metavar="ID", help="The run's id.")
        parser.add_argument("text", metavar="TEXT", nargs="?")
        parser.add_argument("--agent", metavar="NAME", help="One agent of the run's tree, or * for all.")

    def handle(self, *args: Any, id: str, text: str | None, agent: str | None, **options: Any) -> None:
        try:
            run = Invocation.objects.get(id=id)
        except (Invocation.DoesNotExist, ValidationError):
            raise CommandError(f"There is no run '{id}'. Its id is in its page's address.") from None
        if text is not None:
            self._send(run, text, agent)
            return
        refused = 0
        for line in filter(None, map(str.strip, sys.stdin)):
            try:
                self._send(run, *((line, agent) if agent else _split_agent_name(run, line)))
            except Invalid as error:  # One mistyped name must not end a `tail -f`.
                refused += 1
                self.stderr.write(f"Not sent: {error}")
        if refused:
            raise CommandError(f"{refused} of the lines could not be sent.")

    def _send(self, run: Invocation, text: str, agent: str | None) -> None:
        queued = steer(run, text, by=Caller.system(run.project, "command line"), agent=agent)
        self.stdout.write(f"Queued for {', '.join(each.invocation.agent for each in queued)}.")
        self.stdout.flush()


def _split_agent_name(run: Invocation, line: str) -> tuple[str, str | None]:
    """`name: text` names an agent. Where there is only one, `ERROR: disk full` is just text."""
    match = _ADDRESSED.fullmatch(line)
    if match and (match[1] in (EVERY_AGENT, run.agent) or _has_team(run)):
        return match[2], match[1]
    return line, None


def _has_team(run: Invocation) -> bool:
    return run.children.exists() or bool((agent := registry.find(run.agent)) and agent.sub_agents)
