from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from runs.agent import Agent, tool
from runs.protocol.errors import Invalid
from tests.support.agents import blocks_of, decide, tool_messages
from tests.support.runs import fresh


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Line(BaseModel):
    sku: str
    price: Decimal
    reference: str = Field(default_factory=lambda: uuid4().hex)


def test_typed_values_are_shown_as_json_and_arrive_typed(one_tool, reviewer):
    got = {}

    @tool(requires_permission=True)
    def ship(lines: list[Line], at: datetime, tags: set[str], schema: int, speed: Speed = Speed.SLOW) -> None:
        got.update(lines=lines, at=at, tags=tags, schema=schema, speed=speed)

    given = {"at": "2027-01-02T03:04:00+00:00", "tags": ["b", "a"], "schema": "7"}
    request = one_tool(ship, lines=[{"sku": "K", "price": 1.5}], **given).requests.get()
    reference = request.arguments["lines"][0]["reference"]
    assert request.arguments == {
        "lines": [{"sku": "K", "price": "1.5", "reference": reference}],
        "at": "2027-01-02T03:04:00Z",
        "tags": ["a", "b"],
        "schema": 7,
        "speed": "slow",
    }
    decide(reviewer, request, "approve")
    assert got == {
        "lines": [Line(sku="K", price="1.5", reference=reference)],
        "at": datetime(2027, 1, 2, 3, 4, tzinfo=UTC),
        "tags": {"a", "b"},
        "schema": 7,
        "speed": Speed.SLOW,
    }


def test_a_validator_that_converts_does_so_once(one_tool, reviewer):
    @tool(requires_permission=True)
    def pay(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]) -> int:
        return cents

    run = one_tool(pay, cents=5)
    request = run.requests.get()
    assert request.arguments == {"cents": 500}
    with pytest.raises(Invalid, match=r"arguments\.cents: the tool would change this to 30000"):
        decide(reviewer, request, "approve", arguments={"cents": 300})
    decide(reviewer, request, "approve")
    assert tool_messages(run) == ["500"]


def test_an_edit_that_the_tool_would_drop_is_refused(one_tool, reviewer):
    @tool(requires_permission=True)
    def add(line: Line) -> None: ...

    request = one_tool(add, line={"sku": "K", "price": 1}).requests.get()
    with pytest.raises(Invalid, match=r"arguments\.line\.colour"):
        decide(reviewer, request, "approve", arguments={"line": {"sku": "K", "price": 1, "colour": "red"}})
    assert fresh(request).is_pending


def test_a_secret_reaches_the_tool_and_no_block(one_tool, reviewer):
    got = []

    @tool(requires_permission=True, stream_arguments=True, permission_message="Use {password}?")
    def log_in(password: SecretStr) -> str:
        got.append(password.get_secret_value())
        return f"Signed in with {got[0]}."

    run = one_tool(log_in, password="sample-one")
    decide(reviewer, run.requests.get(), "approve", arguments={"password": "sample-two"})
    assert got == ["sample-two"]
    said = [*run.events.values_list("data", flat=True), tool_messages(run), run.requests.get().data]
    assert "sample-" not in str(said)


def other_parameters(order_id: str, cents: int) -> None:
    raise AssertionError


def other_meaning(order_id: str, amount: Annotated[float, AfterValidator(lambda x: x * 2)]) -> None:
    raise AssertionError


@pytest.mark.parametrize(
    ("replacement", "words"),
    [(None, "no longer a tool"), (other_parameters, "cents"), (other_meaning, "would change this to 960")],
)
def test_nothing_runs_if_the_code_changed_while_the_request_waited(
    one_tool, host, reviewer, replacement, words
):
    @tool(requires_permission=True)
    def refund(order_id: str, amount: float) -> None: ...

    run = one_tool(refund, order_id="A-1", amount=480)
    host(Agent(name="solo", tools=[tool(replacement, name="refund")] if replacement else []))
    decide(reviewer, run.requests.get(), "approve")
    (told,) = tool_messages(run)
    assert "code changed" in told and words in told
    assert blocks_of(run, "tool_result")[0]["content"] == told
    assert (fresh(run).state, run.requests.get().started_at) == ("completed", None)


def test_a_run_whose_agent_is_gone_fails_and_says_so(one_tool, host, reviewer):
    run = one_tool(tool(lambda: None, name="pay", requires_permission=True))
    host()
    decide(reviewer, run.requests.get(), "approve")
    assert fresh(run).state == "failed" and "no longer has an agent named 'solo'" in fresh(run).error
    assert tool_messages(run) == ["The run failed before this ran."]
