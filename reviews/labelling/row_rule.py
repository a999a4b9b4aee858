"""The rule that turns decisions, labels and corrections on one step into training rows.

It is pure. Saving a label calls `changed_label`; the labelling page and every export call `judge_step`.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from reviews.labelling import chat
from reviews.labelling.agreement import majority
from runs.protocol.answers import NOT_ALLOWED_HERE
from runs.protocol.strict_json import Json

GOOD, NEUTRAL, BAD = "good", "neutral", "bad"

UNJUDGED = "steps that nobody judged"
ONLY_MASKED = "pairs that differ only in what was masked"


@dataclass(frozen=True)
class StepLabel:
    """One rater's label on a step. The correction counts only while the label is bad."""

    label: str = ""
    first_mistake: bool = False
    correction: Json | None = None
    label_before_correction: str | None = None  # Set while only the correction makes the step bad.


def changed_label(mark: StepLabel, sent: Json) -> StepLabel:
    """`mark` after a save of some of its fields."""
    label, before = mark.label, mark.label_before_correction
    if sent.get("first_mistake"):
        label, before = BAD, None
    elif "label" in sent:
        label, before = sent["label"], None
    elif sent.get("correction") and label != BAD:
        label, before = BAD, label
    elif "correction" in sent and not sent["correction"] and before is not None:
        label, before = before, None
    is_first = sent.get("first_mistake", mark.first_mistake) and label == BAD
    return StepLabel(label, is_first, sent.get("correction", mark.correction), before)


@dataclass(frozen=True)
class Opinion:
    mark: StepLabel
    author: str
    is_settled: bool = False
    note: str = ""


@dataclass(frozen=True)
class RequestOutcome:
    """The outcome of a request about the step's calls."""

    outcome: str  # As `HitlRequest.outcome`.
    via: str = "person"
    reason: str = ""
    reply: str = ""
    judges: frozenset[str] = frozenset()

    @property
    def is_approved(self) -> bool:
        return self.outcome in ("approved", "edited")


@dataclass(frozen=True)
class Verdict:
    label: str = ""
    source: str = UNJUDGED  # Where the label came from or, with no label, why there is none.
    judges: frozenset[str] = frozenset()
    reasons: tuple[str, ...] = ()  # What the judges wrote.
    turn: Json = field(default_factory=dict)  # The model's turn, as rows hold it.
    better: tuple[Json, ...] = ()  # Turns that should have stood there. Only a bad step has any.
    is_first_mistake: bool = False
    overruled: tuple[str, ...] = ()  # A reason for each decision or correction that the rows ignore.

    @property
    def good_turns(self) -> list[Json]:
        has_content = chat.message_text(self.turn) or chat.calls_in(self.turn)
        return [self.turn] if self.label == GOOD and has_content else list(self.better)

    @property
    def bad_turns(self) -> list[Json]:
        return [self.turn] if self.label == BAD else []

    @property
    def pairs(self) -> list[tuple[Json, Json]]:
        """Each as chosen and rejected."""
        return [(better, self.turn) for better in self.better]


def judge_step(
    turn: Json,
    edited: Json | None,
    decisions: Sequence[RequestOutcome],
    opinions: Sequence[Opinion],
    *,
    otherwise: Verdict | None = None,
    include: Collection[str] = (),
    mask: Callable[[Json], Json] = lambda message: message,
) -> Verdict:
    """A label outranks the decisions, which outrank `otherwise`.

    `edited` is the turn with reviewers' edits, if it can hold them. `include` names the decisions that count
    although no person judged this step. `mask` hides what rows must not hold.
    """
    decided = _from_decisions(turn, edited, decisions, include) if decisions else None
    verdict = _from_opinions(turn, opinions, decided) or decided or replace(otherwise or Verdict(), turn=turn)

    # If masking makes the bad turn equal to the wanted one, the step gives no row.
    wanted = list(verdict.better)
    if verdict.source == "edits" and edited:
        wanted.append(edited | {"content": verdict.turn.get("content")})
    if any(chat.same_message(mask(each), mask(verdict.turn)) for each in wanted):
        return Verdict(source=ONLY_MASKED, judges=verdict.judges, turn=turn)

    overruled = [
        "corrections that a label outranks"
        for each in opinions
        if each.mark.correction and not _is_among(each.mark.correction, verdict.better)
    ]
    if decided and decided.label and verdict.label not in ("", decided.label):
        overruled += ["decisions that a label outranks"] * len(decisions)
    return replace(verdict, overruled=tuple(overruled))


def _is_among(turn: Json, turns: Sequence[Json]) -> bool:
    return any(chat.same_message(turn, other) for other in turns)


def _from_opinions(turn: Json, opinions: Sequence[Opinion], decided: Verdict | None) -> Verdict | None:
    """The verdict from the settled label, or else from the majority's."""
    labelled = [each for each in opinions if each.mark.label]
    if not labelled:
        return None
    judges = frozenset(each.author for each in labelled)
    settled = [each for each in labelled if each.is_settled]
    label = majority(each.mark.label for each in settled or labelled)
    if label is None:
        return Verdict(source="steps whose raters are tied", judges=judges, turn=turn)

    agreeing = [each for each in labelled if each.mark.label == label]
    better: list[Json] = []
    for each in [one for one in settled if one.mark.correction] or agreeing:
        if label == BAD and each.mark.correction and not _is_among(each.mark.correction, better):
            better.append(each.mark.correction)
    verdict = Verdict(
        label,
        "settled labels" if settled else "annotators' labels",
        judges,
        tuple(each.note for each in agreeing if each.note),
        turn,
        tuple(better),
        is_first_mistake=bool(majority(each.mark.first_mistake for each in settled or labelled)),
    )
    if decided is None or decided.label != label:
        return verdict
    verdict = replace(verdict, reasons=decided.reasons + verdict.reasons)
    # A correction that only repeats the reviewer's edit gives the edit's pair, with no text on either side.
    if not all(_is_among(each, decided.better) for each in better):
        return verdict
    return replace(verdict, judges=judges | decided.judges, turn=decided.turn, better=decided.better)


def _from_decisions(
    turn: Json, edited: Json | None, decisions: Sequence[RequestOutcome], include: Collection[str]
) -> Verdict:
    verdict = Verdict(
        judges=frozenset(name for each in decisions for name in each.judges),
        reasons=tuple(text for each in decisions for text in (each.reason, each.reply) if text),
        turn=turn,
    )
    counted = [each for each in decisions if not why_not_counted(each, include)]
    unapproved = [each for each in decisions if not each.is_approved]
    edits = [each for each in decisions if each.outcome == "edited"]
    if any(not each.is_approved for each in counted):
        return replace(verdict, label=BAD, source="denials and replies")
    if any(each.outcome == "edited" for each in counted):
        verdict = replace(verdict, label=BAD, source="edits")
        if unapproved or edited is None:  # With a call that was not approved, the edited turn is not good.
            return verdict
        # The model's text and reasoning speak of the call before the edit, and nobody approved them.
        return replace(verdict, turn=_only_calls(turn), better=(_only_calls(edited),))
    if counted and not unapproved and not edits:
        return replace(verdict, label=GOOD, source="approvals")
    return replace(verdict, source=why_not_counted((unapproved or edits or decisions)[0], include))


def _only_calls(turn: Json) -> Json:
    return chat.assistant_message("", chat.calls_in(turn))


def why_not_counted(decision: RequestOutcome, include: Collection[str]) -> str:
    if decision.outcome == "expired":
        return "" if "expiries" in include else "steps whose request expired (include: expiries)"
    if decision.outcome in ("pending", "cancelled"):
        return f"steps whose request is {decision.outcome}"
    if decision.via == "rule" and "rules" not in include:
        return "steps that a rule decided (include: rules)"
    if decision.via == "screening" and "screening" not in include:
        return "model-labelled steps, which a screened rule allowed (include: screening)"
    if decision.via == "bulk" and "bulk" not in include:
        return "steps answered in bulk (include: bulk)"
    if not decision.is_approved and decision.reason.strip().lower().startswith(NOT_ALLOWED_HERE):
        return f"steps denied as '{NOT_ALLOWED_HERE}', which judges the setting"
    return ""
