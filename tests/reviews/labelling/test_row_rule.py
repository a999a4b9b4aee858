"""The rule from decisions, labels and corrections to rows, under generated sequences of actions."""

import json
from itertools import count

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from reviews.labelling.row_rule import Opinion, RequestOutcome, StepLabel, changed_label, judge_step
from tests.support.labels import calls, refund_run, request_for, rows, rule_on

TURN = calls("refund", amount=480) | {"content": "I will refund 480.", "reasoning_content": "All 480."}
EDITED = TURN | {"tool_calls": calls("refund", amount=48)["tool_calls"]}

SAVES = st.one_of(
    st.sampled_from(["", "good", "neutral", "bad"]).map(lambda label: {"label": label}),
    st.booleans().map(lambda is_first: {"first_mistake": is_first}),
    st.sampled_from([None, calls("refund", amount=1), calls("refund", amount=2)]).map(
        lambda correction: {"correction": correction}
    ),
)
DECISIONS = st.builds(
    RequestOutcome,
    st.sampled_from(["approved", "edited", "denied", "replied", "expired", "pending", "cancelled"]),
    st.sampled_from(["person", "person", "bulk", "rule"]),
    st.sampled_from(["", "Too much.", "Not allowed here"]),
)


def amount_in(message):
    arguments = message["tool_calls"][0]["function"]["arguments"]
    return (json.loads(arguments) if isinstance(arguments, str) else arguments)["amount"]


@settings(max_examples=600)
@given(
    st.lists(DECISIONS, max_size=2),
    st.lists(st.tuples(st.sampled_from(["one", "two", "three", "settled"]), SAVES), max_size=12),
)
def test_rows_never_say_what_nobody_said(decisions, saves):
    marks = {}
    for rater, sent in saves:
        before = marks.get(rater, StepLabel())
        mark = marks[rater] = changed_label(before, sent)
        assert changed_label(mark, sent) == mark
        assert mark.label == "bad" or not mark.first_mistake
        assert mark.correction == sent.get("correction", before.correction)
        if sent.get("correction"):
            assert mark.label == "bad"
            assert before.correction or changed_label(mark, {"correction": None}) == before

    opinions = [Opinion(mark, rater, rater == "settled") for rater, mark in marks.items()]
    verdict = judge_step(TURN, EDITED, decisions, opinions)
    good, bad = ({amount_in(each) for each in turns} for turns in (verdict.good_turns, verdict.bad_turns))
    labels = {mark.label for mark in marks.values()} - {""}
    outcomes = {each.outcome for each in decisions}
    by_people = {each.outcome for each in decisions if each.via == "person"}

    assert not good & bad
    assert bad <= {480}
    assert all(amount_in(chosen) in good and amount_in(rejected) in bad for chosen, rejected in verdict.pairs)
    assert verdict.label or (verdict.source and not good and not bad)
    if marks.get("settled", StepLabel()).label:
        assert verdict.label == marks["settled"].label
    elif len(labels) == 1:
        assert {verdict.label} == labels
    elif not labels:
        assert (480 in good) == (outcomes == by_people == {"approved"})
        assert not bad or by_people & {"denied", "replied", "edited"}
    corrected = {
        amount_in(mark.correction) for mark in marks.values() if mark.correction and mark.label == "bad"
    }
    assert good - {48, 480} <= corrected
    if 48 in good:
        assert "edited" in by_people
        assert outcomes <= {"approved", "edited"}
        assert "480." not in json.dumps([verdict.good_turns, verdict.bad_turns])
    unused = [mark for mark in marks.values() if mark.correction and amount_in(mark.correction) not in good]
    assert verdict.overruled.count("corrections that a label outranks") == len(unused)

    if verdict.pairs:
        masked = judge_step(TURN, EDITED, decisions, opinions, mask=lambda message: calls("refund", amount=0))
        assert (masked.good_turns, masked.bad_turns) == ([], [])


KEYS = st.sampled_from(["good", "neutral", "bad", "correct", "correct", "refused", "remove", "undo", "retry"])


class Rater:
    """Sends what the labelling page does, and keeps its own account of what it has left on step 3."""

    def __init__(self, member, run):
        self.member, self.url, self.keys = member, f"/annotate/runs/{run.id}/", count()
        self.pressed, self.amount, self.is_set_aside = "", None, False
        self.undoable, self.last, self.shown = [], None, None

    @property
    def label(self):
        return "bad" if self.amount and not self.is_set_aside else self.pressed

    def send(self, body, status=200):
        self.last = body | {"key": str(next(self.keys))}, status
        self.retry()
        return self.last[0]["key"]

    def retry(self):
        body, status = self.last
        response = self.member.pages.post(f"{self.url}save/", body)
        assert response.status_code == status
        self.shown = next(iter(response.json().get("steps", [])), self.shown)

    def change(self, status=200, **fields):
        return self.send({"change": json.dumps({"message_index": 3, **fields})}, status)

    def press(self, key, number):
        before = self.pressed, self.amount, self.is_set_aside
        if key == "retry" and self.last:
            self.retry()
        elif key == "undo" and self.undoable:
            save_key, (self.pressed, self.amount, self.is_set_aside) = self.undoable.pop()
            self.send({"undo": save_key})
        elif key == "refused":
            self.change(422, correction=calls("refund", order_id="A-1", amount=480))
        elif key in ("correct", "remove"):
            self.amount, self.is_set_aside = number if key == "correct" else None, False
            correction = self.amount and calls("refund", order_id="A-1", amount=number)
            self.undoable.append((self.change(correction=correction), before))
        elif key in ("good", "neutral", "bad"):
            self.pressed, self.is_set_aside = key, key != "bad"
            self.undoable.append((self.change(label=key), before))


@pytest.mark.slow
@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(st.sampled_from(["", "approve", "edit", "deny"]), st.lists(KEYS, min_size=2, max_size=7))
def test_the_page_and_the_export_show_what_the_rater_left(agent, reviewer, annotator, admin, decision, keys):
    assert annotator.pages.get("/annotate/").status_code == 200  # Signs in, which the rollback must keep.
    with transaction.atomic():
        run = refund_run(agent)
        if decision:
            edit = {"arguments": {"order_id": "A-1", "amount": 48}} if decision == "edit" else {}
            rule_on(request_for(run, 3), reviewer, decision.replace("edit", "approve"), **edit)
        rater = Rater(annotator, run)
        for number, key in enumerate(keys, 1):
            rater.press(key, number)
            assert (rater.shown or {"label": ""})["label"] == rater.label

        label = rater.label or {"": "", "approve": "good"}.get(decision, "bad")
        better = (rater.label == "bad" and rater.amount) or (decision == "edit" and 48)
        expected = {"good": [(480, True)], "bad": [(better, True)] * bool(better) + [(480, False)]}.get(
            label, []
        )
        assert [(amount_in(row["completion"][0]), row["label"]) for row in rows(admin, "kto")] == expected
        assert len(rows(admin, "dpo")) == (len(expected) == 2)
        if rater.shown:
            words = rater.shown["outcome"]
            assert ("1 good turn" in words) == any(is_good for _, is_good in expected)
            assert ("1 bad turn" in words) == (label == "bad")
            assert ("1 pair" in words) == (len(expected) == 2)
            assert ("Not used" in rater.shown["html"]) == bool(rater.amount and rater.label != "bad")
        transaction.set_rollback(True)
