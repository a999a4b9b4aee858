import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from reviews.datasets.formats import FORMATS
from reviews.datasets.options import Options, parse
from reviews.datasets.report import describe
from reviews.datasets.snapshots import SPLITS, Recipe, create_snapshot, read_snapshot, start_export
from reviews.models.snapshots import Snapshot
from runs.actions.members import DEFAULT_PROJECT, find_project
from runs.models import Caller

NEED_A_SNAPSHOT = ("split", "card", "seed", "test_share")


class Command(BaseCommand):
    help = "Write a dataset as JSON Lines. The report goes to standard error."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("format", choices=FORMATS)
        parser.add_argument(
            "-o", "--output", metavar="FILE", type=Path, help="The default is standard output."
        )
        parser.add_argument(
            "--origins", action="store_true", help="Write where each row comes from, in place of the rows."
        )
        parser.add_argument("--project", default=DEFAULT_PROJECT)
        for name, field in Recipe.model_fields.items():
            if name not in ("name", "format"):
                action = "append" if field.default == [] else "store"
                parser.add_argument(f"--{name.replace('_', '-')}", action=action, help=field.description)
        parser.add_argument(
            "--snapshot", metavar="NAME", help="Made the first time; then always the same bytes."
        )
        parser.add_argument("--split", choices=SPLITS, help="One side of the snapshot. The default is both.")
        parser.add_argument("--card", metavar="FILE", type=Path, help="Where to write the snapshot's card.")

    def handle(self, *args: Any, **given: Any) -> None:
        by = Caller.system(find_project(given["project"]))
        if given["snapshot"] is None:
            if stray := next((name for name in NEED_A_SNAPSHOT if given[name] is not None), None):
                raise CommandError(f"--{stray.replace('_', '-')} goes with --snapshot NAME.")
            export = start_export(given["format"], parse(Options, given), by=by)
            _write(export.origin_chunks() if given["origins"] else export.chunks(), given["output"])
            report = export.report.as_json()
        elif given["origins"]:
            raise CommandError("--origins reads the current runs. Give the snapshot's filters, not its name.")
        else:
            snapshot = _snapshot(parse(Recipe, given | {"name": given["snapshot"]}), by)
            files = [f"{split}.jsonl" for split in SPLITS if given["split"] in (None, split)]
            _write((part for file in files for part in read_snapshot(snapshot, file, by=by)), given["output"])
            if given["card"]:
                _write(read_snapshot(snapshot, "README.md", by=by), given["card"])
            report = snapshot.report
        self.stderr.write("\n".join(describe(report)), style_func=str)


def _snapshot(recipe: Recipe, by: Caller) -> Snapshot:
    snapshot = by.project.snapshots.filter(name=recipe.name).first() or create_snapshot(recipe, by=by)
    made_with = snapshot.recipe | snapshot.recipe["filters"] | {"format": snapshot.format}
    for name, value in recipe.model_dump(mode="json", exclude_unset=True, exclude={"name"}).items():
        if made_with.get(name) != value:
            raise CommandError(f"The snapshot '{snapshot}' was made with another {name}. Choose a new name.")
    return snapshot


def _write(chunks: Iterable[bytes], path: Path | None) -> None:
    try:
        if path is None:
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
        else:
            with path.open("wb") as file:
                file.writelines(chunks)
    except OSError as error:
        raise CommandError(f"Cannot write to {path or 'standard output'}: {error.strerror}.") from None
