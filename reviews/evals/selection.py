"""An eval's settings, the cases that they select, and the size of the job."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from reviews.datasets.options import Options, validate
from reviews.datasets.report import Report, Unusable, counted
from reviews.datasets.selection import in_chunks, judged_runs, load_judged
from reviews.datasets.snapshots import find_snapshot
from reviews.evals.cases import Case, cases_of
from reviews.evals.snapshot_cases import case_from_row, cases_in
from reviews.models.evals import Eval, EvalCase
from runs.hosted.providers.sizes import TOKENS_PER_BYTE, message_bytes, text_bytes
from runs.models import Caller, Invocation
from runs.models.access import ADMINS
from runs.models.masking import unmasked
from runs.protocol import strict_json
from runs.protocol.errors import Invalid, NotFound
from runs.protocol.strict_json import Json

MAX_CASES = 10_000


class Filters(Options):
    model_config = ConfigDict(extra="forbid")


class Job(BaseModel):
    """The settings that decide how much is sent."""

    model_config = ConfigDict(extra="forbid")

    instructions: str = Field("", max_length=1_000_000, description="Replaces each case's system prompt.")
    trials: int = Field(1, ge=1, le=20, description="How many times each case is asked.")
    filters: Filters = Field(Filters.model_validate({}), description="Those of an export.")
    snapshot: str = Field("", max_length=96, description="Take the cases from this snapshot.")
    split: Literal["", "train", "test"] = Field("", description="One side of the snapshot. Default: both.")

    def digest(self) -> str:
        return hashlib.sha256(strict_json.dumps(self._identity()).encode()).hexdigest()

    def _identity(self) -> Json:
        return self.model_dump(mode="json", exclude={"api_key", "concurrency"})


class NewEval(Job):
    model: str = Field(description="The candidate model.")
    base_url: str = Field("", description="Its server. Default: the site's own.")
    api_key: str = Field("", repr=False, description="For that server, which never gets the site's key.")
    temperature: float | None = Field(None, ge=0, le=2, description="Default: the server's.")
    concurrency: int = Field(4, ge=1, le=32, description="The most model calls at once.")

    @field_validator("model", "base_url", "api_key")
    @classmethod
    def _without_outer_spaces(cls, given: str) -> str:
        return given.strip()

    def _identity(self) -> Json:
        """With the server that is really asked, so that one eval never mixes the replies of two."""
        return super()._identity() | {"base_url": self.base_url or os.environ.get("OPENAI_BASE_URL", "")}


class NoCases(Invalid):
    code = "no_cases"


class Selection:
    """Iterate over it once, inside `unmasked()`. The counts are complete after the last case."""

    def __init__(self, job: Job, by: Caller) -> None:
        by.require(ADMINS, "run evals")
        self.job, self.project, self.report = job, by.project, Report("", "")
        self.cases = self.bad_cases = self.inferred_tools = self.bytes = 0
        self.snapshot = None
        self.options: Options = job.filters
        if job.snapshot:
            try:
                self.snapshot = find_snapshot(job.snapshot, by=by)
            except NotFound as missing:
                raise Invalid(missing.cause, field="snapshot") from None
            self.options = _with_snapshots_filters(job.filters, self.snapshot.recipe["filters"])
        elif job.split:
            raise Invalid("goes with a snapshot", field="split")

    def __iter__(self) -> Iterator[Case]:
        seen: set[str] = set()
        for case in self._all_cases():
            if case.key in seen:
                continue
            seen.add(case.key)
            try:
                messages, tools = case.request(self.job.instructions)
            except Unusable as reason:
                self.report.left_out[str(reason).replace("rows", "steps", 1)] += 1
                continue
            if self.cases == MAX_CASES:
                raise Invalid(f"More than {MAX_CASES:,} cases match. Narrow the filters, such as by date.")
            self.cases += 1
            self.bad_cases += case.judgement.is_bad
            self.inferred_tools += case.has_inferred_tools
            self.bytes += message_bytes(messages) + text_bytes(tools)
            yield case

    def _all_cases(self) -> Iterator[Case]:
        if self.snapshot:
            yield from cases_in(self.snapshot, self.job.split, self.options, self.report)
            return
        for chunk in in_chunks(judged_runs(self.project, self.options)):
            real = [run for run in chunk if not run.is_sample or "samples" in self.options.include]
            samples = len(chunk) - len(real)
            self.report.left_out["runs that are the demo's samples (include: samples)"] += samples
            yield from cases_of(load_judged(real), self.options, self.report)

    def as_json(self) -> Json:
        return {
            "cases": self.cases,
            "bad_cases": self.bad_cases,
            "model_calls": self.cases * self.job.trials,
            "input_tokens": round(self.bytes * TOKENS_PER_BYTE) * self.job.trials,
            "inferred_tools": self.inferred_tools,
            "left_out": dict((+self.report.left_out).most_common()),
        }


def _with_snapshots_filters(given: Options, of_snapshot: Json) -> Options:
    for name in given.as_json().keys() - {"include", "redact"}:
        raise Invalid(f"has its own filters, so leave out '{name}'", field="snapshot")
    added = {name: [*of_snapshot.get(name, []), *getattr(given, name)] for name in ("include", "redact")}
    return validate(Options, of_snapshot | added)


@unmasked()
def estimate(job: Job, *, by: Caller) -> Json:
    selection = Selection(job, by)
    for _ in selection:
        pass
    return selection.as_json()


@unmasked()
def load_cases(evaluation: Eval, rows: Sequence[EvalCase]) -> dict[str, Case]:
    """By key, as they are judged now. A turn that is no longer judged is missing."""
    options = validate(Options, evaluation.filters)
    runs = Invocation.objects.in_bulk({row.invocation_id for row in rows if row.invocation_id})
    from_runs = {row.invocation_id for row in rows if not row.snapshot_row}
    judged = load_judged([run for run in runs.values() if run.id in from_runs])
    return {case.key: case for case in cases_of(judged, options, Report("", ""))} | {
        row.key: case_from_row(row.snapshot_row, runs.get(row.invocation_id), options)
        for row in rows
        if row.snapshot_row
    }


def describe_selection(selection: Json) -> list[str]:
    """`Selection.as_json` in lines, for a terminal."""
    cases, calls = counted(selection["cases"], "case"), counted(selection["model_calls"], "model call")
    lines = [
        f"{cases}, {selection['bad_cases']:,} of them judged bad: {calls}, "
        f"about {selection['input_tokens']:,} input tokens.",
        *warnings_about(selection),
    ]
    return lines + [f"Left out: {reason}: {count:,}" for reason, count in selection["left_out"].items()]


def warnings_about(selection: Json) -> list[str]:
    warnings = []
    if selection["cases"] and not selection["bad_cases"]:
        warnings.append("No case is a turn that people stopped, so there is no such turn to repeat.")
    if count := selection["inferred_tools"]:
        warnings.append(
            f"No tool definitions were recorded for {counted(count, 'case')}. The candidate gets definitions "
            "inferred from the run's calls."
        )
    return warnings
