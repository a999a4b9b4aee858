import json
import os
import sys
import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from reviews.datasets.options import Options, parse
from reviews.datasets.report import counted
from reviews.evals import actions
from reviews.evals.results import MEANINGS, results_of
from reviews.evals.runner import Runner, claim
from reviews.evals.selection import NewEval, NoCases, describe_selection, estimate
from reviews.models.evals import Eval, EvalState, EvalTrial, Outcome
from runs.actions.members import DEFAULT_PROJECT, find_project
from runs.models import Caller
from runs.protocol.errors import Invalid

MOST_INSTRUCTION_BYTES = 4_000_000
CASES_LISTED = 10


class Command(BaseCommand):
    help = "Ask a model about the turns that people judged, and count how many mistakes it repeats."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        for name, field in NewEval.model_fields.items():
            if name not in ("filters", "instructions", "api_key"):
                option = f"--{name.replace('_', '-')}"
                parser.add_argument(option, required=field.is_required(), help=field.description)
        parser.add_argument("--instructions", metavar="FILE", type=Path, help="Replaces each system prompt.")
        parser.add_argument("--api-key-env", metavar="NAME", help="The variable that holds the server's key.")
        parser.add_argument(
            "--max-repeated", metavar="N", type=int, default=0, help="Exit with 1 if more cases are repeated."
        )
        parser.add_argument("--json", action="store_true", help="Print the counts as JSON.")
        parser.add_argument("--dry-run", action="store_true", help="Count the cases, and ask no model.")
        parser.add_argument("--project", default=DEFAULT_PROJECT)
        for name, field in Options.model_fields.items():
            option = "--from-model" if name == "model" else f"--{name.replace('_', '-')}"
            action = "append" if field.default == [] else "store"
            parser.add_argument(option, action=action, help=field.description)

    def handle(self, *args: Any, **given: Any) -> None:
        by, new = Caller.system(find_project(given["project"]), "command line"), _settings(given)
        if given["dry_run"]:
            selection = estimate(new, by=by)
            lines = [json.dumps(selection)] if given["json"] else describe_selection(selection)
            self.stdout.write("\n".join(lines))
            return
        counts = dict.fromkeys(map(str, MEANINGS), 0)
        try:
            evaluation = actions.continue_or_start(new, by=by)
        except NoCases as refused:
            self._finish(counts, [str(refused)], as_json=given["json"])
            return
        self._say(*describe_selection(evaluation.selection))
        if done := results_of(evaluation).finished:
            self._say(f"Continuing eval {evaluation.pk}, which has finished {counted(done, 'case')}.")
        try:
            self._run(evaluation, new.api_key)
        except KeyboardInterrupt:
            actions.stop_eval(evaluation, by=by)
            raise CommandError(
                "Interrupted. Run the same command again to continue.", returncode=130
            ) from None

        results = results_of(evaluation)
        # An eval that stopped early must not pass for the cases that it never asked.
        counts = results.counts | {"failed": results.counts["failed"] + results.pending}
        write = self._say if given["json"] else self.stdout.write
        for each in results.rates:
            rate = f"{each.rate:.0%} ({each.low:.0%} to {each.high:.0%})"
            write(f"{each.outcome:<9}{counts[each.outcome]:>6,}  {rate:<20}{each.meaning}")
        write(f"{'cases':<9}{results.total:>6,}  Rates are shares of trials, with 95% intervals.")
        self._list_problems(evaluation, has_key=bool(new.api_key))
        faults = [evaluation.error] if evaluation.error else []
        if counts["repeated"] > given["max_repeated"]:
            faults.append(f"Repeated cases: {counts['repeated']:,}. The limit is {given['max_repeated']:,}.")
        if counts["failed"]:
            faults.append(f"Failed cases: {counts['failed']:,}.")
        if not results.total:
            faults.append("There are no cases left: their runs were deleted, or are no longer judged.")
        self._finish(counts, faults, as_json=given["json"])

    def _run(self, evaluation: Eval, api_key: str) -> None:
        """If another process has the eval, follow it. If that process has died, its lease soon expires."""
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Asking", total=evaluation.cases.count())

            def show_progress() -> None:
                progress.update(bar, completed=evaluation.cases.exclude(outcome="").count())

            while evaluation.state == EvalState.RUNNING:
                show_progress()
                if claimed := claim(evaluation):
                    Runner(claimed, api_key, show_progress).run()
                else:
                    time.sleep(1)
                if not actions.evals_of(evaluation.project).filter(pk=evaluation.pk).exists():
                    raise CommandError("The eval has been deleted.")
                evaluation.refresh_from_db()

    def _list_problems(self, evaluation: Eval, *, has_key: bool) -> None:
        for case in evaluation.cases.filter(outcome=Outcome.REPEATED).order_by("pk")[:CASES_LISTED]:
            # Not the call itself: a CI log has more readers than the project.
            self._say(f"Repeated: {settings.SAYSO_URL}{case.get_absolute_url()}")
        failed = EvalTrial.objects.filter(case__evaluation=evaluation, outcome=Outcome.FAILED)
        errors = list(failed.order_by("error").values_list("error", flat=True).distinct()[:3])
        self._say(*(f"Failed: {error!r}" for error in errors))
        if evaluation.base_url and not has_key and any("API key" in error for error in errors):
            self._say("--base-url is not sent OPENAI_API_KEY. Name a key's variable with --api-key-env.")
        self._say(f"All cases: {settings.SAYSO_URL}{evaluation.get_absolute_url()}")

    def _finish(self, counts: dict[str, int], faults: list[str], *, as_json: bool) -> None:
        if as_json:
            self.stdout.write(json.dumps(counts | {"cases": sum(counts.values())}))
        self._say(*faults)
        if faults:
            sys.exit(1)

    def _say(self, *lines: str) -> None:
        for line in lines:
            self.stderr.write(line, style_func=str)


def _settings(given: dict[str, Any]) -> NewEval:
    given = {name: value.strip() if isinstance(value, str) else value for name, value in given.items()}
    for name in ("base_url", "snapshot", "split", "api_key_env"):
        if (
            given[name] == ""
        ):  # In CI, a variable that is not set. The default is another server or other cases.
            raise Invalid("is empty. Give it a value, or leave it out", field=f"--{name.replace('_', '-')}")
    if given["max_repeated"] < 0:
        raise Invalid("must be 0 or more", field="--max-repeated")
    api_key = os.environ.get(given["api_key_env"] or "", "").strip()
    if given["api_key_env"] and not api_key:
        raise Invalid("names a variable that is not set", field="--api-key-env")
    filters = parse(Options, given | {"model": given["from_model"]}).as_json()
    instructions = _read_instructions(given["instructions"]) if given["instructions"] else ""
    return parse(NewEval, given | {"filters": filters, "instructions": instructions, "api_key": api_key})


def _read_instructions(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MOST_INSTRUCTION_BYTES + 1)
        if len(raw) > MOST_INSTRUCTION_BYTES:
            raise CommandError(f"{path} is larger than {MOST_INSTRUCTION_BYTES:,} bytes.")
        text = raw.decode(json.detect_encoding(raw))  # UTF-8 or UTF-16, with or without a byte order mark.
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError(f"{path} is not UTF-8 text.") from None
    if not text.strip():
        raise CommandError(f"{path} is empty. Leave out --instructions to keep the recorded ones.")
    return text.replace("\r\n", "\n")
