import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError
from pydantic import ValidationError

from reviews.actions.rule_presets import PRESETS, preset_rules
from reviews.actions.rule_sets import Plan, RuleSet, apply_rules, export_rules, plan_rules
from reviews.reports.rule_changes import describe_changes, report_changes
from runs.actions.members import DEFAULT_PROJECT, find_project
from runs.models import Caller
from runs.models.rules import RuleSource
from runs.protocol import strict_yaml
from runs.protocol.errors import Invalid
from runs.protocol.paths import format_path


class Command(BaseCommand):
    help = "Export the rules as YAML, or apply a file or a preset."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        export = actions.add_parser("export", help="Write the rules to standard output.")
        apply = actions.add_parser("apply", help="Make the rules match a file or a preset.")
        source = apply.add_mutually_exclusive_group(required=True)
        source.add_argument("file", metavar="FILE", nargs="?", help="YAML or JSON; - is standard input.")
        source.add_argument("--preset", choices=PRESETS)
        apply.add_argument("--dry-run", action="store_true", help="Print the changes, and save nothing.")
        for each in (export, apply):
            each.add_argument("--project", default=DEFAULT_PROJECT)

    def handle(self, *args: Any, action: str, project: str, **options: Any) -> None:
        by = Caller.system(find_project(project), "command line")
        if action == "export":
            sys.stdout.buffer.write(strict_yaml.dump({"rules": export_rules(by)}).encode())
            sys.stdout.buffer.flush()
            return
        dry_run = options["dry_run"]
        if options["preset"]:
            rule_set = RuleSet.model_validate({"rules": preset_rules(options["preset"])})
            plan = (plan_rules if dry_run else apply_rules)(rule_set, RuleSource.PRESET, by=by)
        else:
            try:
                plan = _apply_file(strict_yaml.load(_read(options["file"])), by, dry_run=dry_run)
            except Invalid as error:
                raise CommandError(f"Nothing was changed. {options['file']}: {error}") from None
        self.stdout.write("\n".join(describe_changes(report_changes(plan), dry_run=dry_run)))


def _read(name: str) -> bytes:
    size = strict_yaml.MAX_BYTES + 1
    if name == "-":
        return sys.stdin.buffer.read(size)
    try:
        with Path(name).open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise CommandError(f"Cannot read {name}: {error.strerror}.") from None


def _apply_file(document: strict_yaml.Document, by: Caller, *, dry_run: bool) -> Plan:
    if not isinstance(document.value, dict):
        cause = "must be `rules:`, followed by a list of rules. For no rules, write `rules: []`"
        raise Invalid(cause, field=f"line {document.line_of('')}")
    try:
        rule_set = RuleSet.model_validate(document.value)
        return (plan_rules if dry_run else apply_rules)(rule_set, RuleSource.FILE, by=by)
    except ValidationError as error:
        # A misspelt field is both unknown and missing. The unknown one has the line to fix.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        causes = {"extra_forbidden": "is not a known field", "model_type": "must be fields, as `name: value`"}
        refusal = Invalid(causes.get(first["type"], first["msg"]), field=format_path(first["loc"]))
    except Invalid as error:
        refusal = error
    raise Invalid(str(refusal), field=f"line {document.line_of(refusal.field)}")
