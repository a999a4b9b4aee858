"""Real processes die at each boundary of a hosted run. SAYSO_TEST_SEED picks the order and the moments."""

import os
import random
import uuid
from collections import Counter

import httpx
import pytest

from runs.actions.runs import OPEN_STATUSES
from runs.models import HitlRequest, Invocation
from runs.models.blocks import with_data
from tests.support.bank import PAY, SEND_LETTER, SET_LIMIT, Bank, script_of
from tests.support.processes import until

POINTS = [
    "mid_stream",
    "on_resume",
    "before_start_is_stored",
    "before_tool",
    "in_tool",
    "before_result_is_stored",
    "after_tool",
]
SCRIPT = script_of([SEND_LETTER, PAY], [SET_LIMIT, ("ask_user", {"question": "Anything else?"})])


class Reviewer:
    """Steers and answers, sends again what got no reply, and restarts what has died."""

    def __init__(self, bank):
        self.bank, self.crashes = bank, 0
        self.guidance, self.answers = {}, {}

    def revive(self):
        if self.bank.site.worker.popen.poll() is not None:
            self.crashes += 1
            self.bank.replace_worker()

    def post(self, path, **body):
        headers = {"Idempotency-Key": str(uuid.uuid4())}

        def attempt():
            self.revive()
            try:
                return self.bank.api.post(path, json=body, headers=headers).raise_for_status().json()
            except httpx.TransportError:
                return None

        return until(attempt, 120)

    def attend(self):
        """True once every run has ended."""
        self.revive()
        for request in HitlRequest.objects.filter(status="pending"):
            said = self.guidance.setdefault(request.invocation_id, [])
            said.append(f"Note {len(said)}")
            self.post(f"/invocations/{request.invocation_id}/steer", text=said[-1])
            self.answers[request.id] = self.decide(request)
            self.post(f"/requests/{request.hitl_id}/answer", **self.answers[request.id])
        return not Invocation.objects.filter(ended_at=None).exists()

    def decide(self, request):
        # Like a careful person, it looks at the ledger before it lets a tool run again.
        has_acted = self.bank.ledger(request.invocation, request.tool_name)
        if request.hitl_type == "ask_user" or (request.hitl_type == "tool_outcome" and has_acted):
            return {"decision": "respond", "value": f"Reply to {request.hitl_id}"}
        return {"decision": "approve"}


@pytest.mark.timeout(900)
def test_a_crash_at_any_boundary_loses_nothing_and_repeats_nothing(site, model, reviewer):
    chance = random.Random(os.environ.get("SAYSO_TEST_SEED", "1"))
    bank = Bank(site, model, reviewer)
    person = Reviewer(bank)
    for crashes, point in enumerate(chance.sample(POINTS, len(POINTS)), 1):
        (site.folder / f"crash-{point}-{chance.randrange(8)}").touch()
        for _ in range(3):
            person.post("/invocations", agent="teller", input=SCRIPT)
        until(person.attend, 180)
        assert person.crashes == crashes, point

    for run in Invocation.objects.all():
        assert (run.state, run.output) == ("completed", "All done."), run.error
        acts = Counter(entry["tool"] for entry in bank.ledger(run))
        assert (acts["send_letter"], acts["pay"]) == (1, 1)
        assert len({entry["key"] for entry in bank.ledger(run, "set_limit")}) == 1

        seen = run.model_calls.latest("pk").messages_given()
        heard = [message["content"] for message in seen[2:] if message["role"] == "user"]
        assert heard == [f"Human guidance: {text}" for text in person.guidance[run.id]]
        calls = [call["id"] for message in seen for call in message.get("tool_calls", [])]
        assert calls == [message["tool_call_id"] for message in seen if message["role"] == "tool"]
        for request in run.requests.all():
            answer = person.answers[request.id]
            assert request.decision == answer["decision"] and request.delivered_at
            assert answer.get("value", "") in str(seen)
        assert not [
            block for block in with_data(run.blocks.all()) if block.data.get("status") in OPEN_STATUSES
        ]
