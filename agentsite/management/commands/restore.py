from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError

from agentsite.backups import restore_backup
from agentsite.home import SECRET_KEY_FILE
from agentsite.server.serving import lock_home
from reviews.actions.restores import Held, hold_unfinished


class Command(BaseCommand):
    help = "Fill a new home, or an empty PostgreSQL database, from a backup. Unfinished runs are paused."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", type=Path, nargs="?")
        parser.add_argument(
            "--pause-only", action="store_true", help="After pg_restore: only pause unfinished runs."
        )
        parser.add_argument(
            "--nothing-ran-since",
            action="store_true",
            help="The old server has been stopped since before the backup, so no outcome is unknown.",
        )

    def handle(
        self, *args: Any, file: Path | None, pause_only: bool, nothing_ran_since: bool, **options: Any
    ) -> None:
        if pause_only == bool(file):
            raise CommandError("Name a backup file, or pass --pause-only.")
        may_have_run = not nothing_ran_since
        with lock_home():
            held = self._restore(file, may_have_run) if file else hold_unfinished(may_have_run=may_have_run)
        self.stdout.write(f"Unfinished runs, now paused: {held.paused_runs}.")
        if may_have_run:
            self.stdout.write(
                f"Requests whose outcome is unknown, now in the inbox: {held.doubted_requests}. "
                "They may have been acted on after the backup, so check each before you answer it.\n"
                "Runs and keys that began after the backup are not known here, and will look new."
            )

    def _restore(self, file: Path, may_have_run: bool) -> Held:
        key_file = settings.SAYSO_HOME / SECRET_KEY_FILE
        try:
            key, held = restore_backup(file, may_have_run=may_have_run)
            key_file.write_text(key)
        except OSError as error:
            raise CommandError(f"Cannot restore {file}: {error.strerror}.") from None
        self.stdout.write(
            f"Restored. The backup's secret key is in {key_file}; SAYSO_SECRET_KEY, if set, must equal it."
        )
        return held
