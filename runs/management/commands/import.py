import gc
import json
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TaskID

from runs.actions.members import DEFAULT_PROJECT, find_project
from runs.importers.files import SUFFIXES, Outcome, import_file, is_companion, reading_order
from runs.importers.format import Format
from runs.importers.registry import format_named, formats
from runs.models import Caller

STANDARD_INPUT = Path("-")


class Command(BaseCommand):
    help = "Import trajectories, logs and traces as runs. What was imported before is skipped."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "paths", nargs="*", metavar="FILE", help="A file, a folder, or - for standard input."
        )
        parser.add_argument("--format", help=f"One of {', '.join(sorted(formats()))}. Default: detected.")
        parser.add_argument(
            "--json", action="store_true", help="Print the counts and the new runs' ids as JSON."
        )
        parser.add_argument("--project", default=DEFAULT_PROJECT)

    def handle(self, *args: Any, paths: list[str], format: str | None, project: str, **options: Any) -> None:
        gc.freeze()  # Otherwise each full collection would walk all of Django, for a tenth of the time.
        if not paths and sys.stdin.isatty():
            raise CommandError("Name a file or a folder, or pipe records in.")
        self.by, chosen = Caller.system(find_project(project)), format_named(format) if format else None
        self.counts: Counter[str] = Counter()
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), DownloadColumn())
        self.progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
        files = [file for path in paths or ["-"] for file in self._files_at(Path(path))]
        sizes = [file.stat().st_size if file.is_file() else None for file in files]
        bar = self.progress.add_task("Importing", total=None if None in sizes else sum(filter(None, sizes)))
        ids: dict[str, None] = {}  # Two files may add to one run.
        with self.progress, self._noting_interruption():
            for file in files:
                for outcome in self._import(file, chosen, bar):
                    self._count(outcome)
                    self.progress.update(bar, description=f"Imported {self.counts['imported']:,}")
                    if outcome.run_id and options["json"]:
                        ids[str(outcome.run_id)] = None

        imported, skipped, failed = (self.counts[status] for status in ("imported", "skipped", "failed"))
        if options["json"]:
            self.stdout.write(json.dumps({"imported": imported, "skipped": skipped, "invocations": [*ids]}))
        else:
            self.stdout.write(
                f"Imported {imported:,}, skipped {skipped:,} already imported, failed {failed:,}."
            )
        if failed:
            sys.exit(1)

    @contextmanager
    def _noting_interruption(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self._count(Outcome("failed", problem="Interrupted. Run it again to import the rest."))

    def _files_at(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path]
        visible = [
            file
            for file in path.rglob("*")
            if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        visible = [file for file in visible if not is_companion(file)]
        wanted = {file for file in visible if file.name.lower().removesuffix(".gz").endswith(SUFFIXES)}
        if not wanted:
            self._count(Outcome("failed", problem=f"{path}: has no file that ends in {', '.join(SUFFIXES)}"))
        elif left_out := [str(file) for file in visible if file not in wanted]:
            more = f" and {len(left_out) - 5:,} more" if len(left_out) > 5 else ""
            self._report(f"Left out for their endings: {', '.join(left_out[:5])}{more}")
        return sorted(wanted, key=lambda file: reading_order(str(file)))

    def _import(self, file: Path, format: Format | None, bar: TaskID) -> Iterator[Outcome]:
        if file == STANDARD_INPUT:
            yield from import_file(sys.stdin.buffer, "standard input", format, by=self.by)
            return
        try:
            raw = file.open("rb")
        except OSError as error:
            yield Outcome("failed", problem=f"{file}: {error.strerror}")
            return
        with raw:
            counted = self.progress.wrap_file(raw, total=int(self.progress.tasks[0].total or 0), task_id=bar)
            yield from import_file(counted if file.is_file() else raw, str(file), format, by=self.by)

    def _count(self, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        for line in filter(None, (outcome.problem, outcome.note)):
            self._report(line)

    def _report(self, line: str) -> None:
        if self.progress.disable:
            self.stderr.write(line)
        else:
            self.progress.console.print(line, markup=False, highlight=False, soft_wrap=True)
