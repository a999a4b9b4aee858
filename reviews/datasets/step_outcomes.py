"""What a default export makes of each step, in words for the labelling page."""

from dataclasses import replace

from reviews.datasets.examples import why_no_prompt
from reviews.datasets.options import Options
from reviews.datasets.redaction import Redactor
from reviews.datasets.report import counted
from reviews.datasets.selection import JudgedRun
from reviews.datasets.verdicts import verdicts_on
from reviews.labelling.row_rule import UNJUDGED, Verdict
from reviews.models.annotations import SETTLED


def step_outcomes(judged: JudgedRun, rater: str) -> dict[int, str]:
    """By message index. A rater is told of their own labels only, and an admin who settles of everyone's."""
    if rater != SETTLED:
        judged = replace(judged, annotations=[each for each in judged.annotations if each.rater == rater])
    transcript, options = judged.transcript, Options.model_validate({})
    verdicts = verdicts_on(judged, options, Redactor([judged], []).message)
    return {
        index: _describe(verdict, why_no_prompt(transcript, transcript.steps[index], options))
        for index, verdict in verdicts.items()
    }


def _describe(verdict: Verdict, no_prompt: str) -> str:
    if no_prompt or (not verdict.label and verdict.source != UNJUDGED):
        return f"Exports leave out {no_prompt or verdict.source}."
    counts = {
        "good turn": len(verdict.good_turns),
        "bad turn": len(verdict.bad_turns),
        "pair": len(verdict.pairs),
    }
    rows = [counted(count, name) for name, count in counts.items() if count]
    return f"For training: {', '.join(rows) or 'no turn and no pair'}." if verdict.label else ""
