"""The cases of a snapshot. They outlive their runs, as its rows do."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from itertools import groupby

from reviews.datasets.options import Options
from reviews.datasets.redaction import Redactor
from reviews.datasets.report import Report
from reviews.datasets.selection import load_judged
from reviews.datasets.wire import Writer
from reviews.evals.cases import Case, case_key, cases_of, function_tools
from reviews.evals.scoring import Judgement
from reviews.labelling import chat
from reviews.models.evals import Outcome
from reviews.models.snapshots import Snapshot, SnapshotPart
from runs.models import Invocation
from runs.protocol import strict_json
from runs.protocol.masker import Masker
from runs.protocol.secrets import marks_secrets
from runs.protocol.strict_json import Json


def cases_in(snapshot: Snapshot, split: str, options: Options, report: Report) -> Iterator[Case]:
    for run_id, rows in groupby(_rows(snapshot, split), lambda row: row["origin"].get("invocation_id")):
        run = snapshot.project.invocations.filter(id=run_id).first() if run_id else None
        judged = load_judged([run]) if run else []
        if snapshot.format in ("steps", "trajectories"):  # Their rows hold no turns to ask about.
            report.left_out["runs that were deleted"] += run is None
            yield from cases_of(judged, options, report)
            continue
        current = {case.message_index: case for case in cases_of(judged, options, Report("", ""))}
        for turn in _merged(turn for row in rows for turn in _turns_in(row, report)):
            # The run knows more than a row: which of a turn's calls was refused, and later comparisons.
            case = current.get(turn["message_index"])
            if case and _agrees(case.judgement, turn):
                yield case
            else:
                yield case_from_row(turn, run, options)


def case_from_row(turn: Json, run: Invocation | None, options: Options) -> Case:
    redactor = Redactor(load_judged([run]) if run else [], options.redact)
    schemas = {
        name: [each] for name, each in chat.schemas_by_name(turn["tools"]).items() if marks_secrets(each)
    }
    redactor.masker = Masker.joining([redactor.masker, Masker((), schemas)])
    good, bad = turn["good"], turn["bad"]
    judgement = Judgement.of_turn((bad or good)[0], bool(bad), good if bad else [], redactor.arguments)
    if turn["run_id"]:
        key = case_key(turn["run_id"], turn["message_index"])
    else:
        key = hashlib.sha256(strict_json.dumps(turn).encode()).hexdigest()
    return Case(
        key,
        turn["prompt"],
        function_tools(turn["tools"]),
        judgement,
        redactor,
        turn["source"],
        turn["reasons"],
        run=run,
        message_index=turn["message_index"],
        snapshot_row=turn,
    )


def _agrees(judgement: Judgement, turn: Json) -> bool:
    return all(judgement.outcome_of(each) in (Outcome.KEPT, Outcome.FIXED) for each in turn["good"]) and all(
        judgement.outcome_of(each) == Outcome.REPEATED for each in turn["bad"]
    )


def _rows(snapshot: Snapshot, split: str) -> Iterator[Json]:
    parts = snapshot.parts.filter(split=split) if split else snapshot.parts.all()
    pieces: list[bytes] = []
    for part in list(parts.order_by("pk").values_list("pk", flat=True)):
        *line_ends, rest = zlib.decompress(SnapshotPart.objects.get(pk=part).compressed).split(b"\n")
        for end in line_ends:
            row, pieces = json.loads(b"".join([*pieces, end])), []
            origin = json.loads(row["origin"]) if "origin" in row else {"invocation_id": row.get("id")}
            yield row | {"origin": origin}
        pieces.append(rest)


def _turns_in(row: Json, report: Report) -> Iterator[Json]:
    """The judged turns of a row in any training format."""
    origin, given = row["origin"], row.get("input", row)
    if origin.get("rejected_invocation_id"):
        report.left_out["comparisons, which call neither side good or bad"] += 1
        return
    tools = json.loads(given["tools"]) if isinstance(given["tools"], str) else given["tools"]
    messages = given.get("prompt") or given["messages"]
    completion = row.get("completion", [])
    good = row.get("chosen") or row.get("preferred_output") or (completion if row.get("label", True) else [])
    bad = row.get("rejected") or row.get("non_preferred_output") or ([] if good else completion)
    trained = [(messages[:at], [each]) for at, each in enumerate(messages) if each.get("weight")]
    for prompt, good_turns in trained or [(messages, good)]:
        yield {
            "run_id": origin["invocation_id"],
            "message_index": origin.get("message_indexes", [None])[0],
            "source": origin.get("source", "the snapshot"),
            "reasons": origin.get("reasons", []),
            "prompt": Writer(for_openai=True).write(prompt),
            "tools": tools,
            "good": good_turns,
            "bad": bad,
        }


def _merged(turns: Iterator[Json]) -> Iterator[Json]:
    """Each good or bad version of one step has a row of its own."""

    def step_of(turn: Json) -> object:
        return turn["message_index"] if turn["run_id"] else (turn["prompt"], turn["bad"] or turn["good"])

    for _, group in groupby(turns, step_of):
        versions = list(group)
        yield versions[0] | {
            side: [each for turn in versions for each in turn[side]] for side in ("good", "bad")
        }
