"""Block events, in aury-agent's wire format."""

from dataclasses import dataclass, field
from typing import Any, Literal

from runs.protocol import limits
from runs.protocol.errors import Invalid, TooLarge
from runs.protocol.strict_json import Json, check_json, check_name

Op = Literal["apply", "delta", "patch"]


@dataclass(frozen=True, slots=True)
class BlockEvent:
    """One change to a block. Only a block's first event sets its kind, parent, branch and actor."""

    block_id: str
    op: Op = "apply"
    data: Json = field(default_factory=dict)
    kind: str = "text"
    parent_id: str | None = None
    branch: str | None = None
    actor: Json | None = None
    transient: bool = False


def parse_events(batch: list[Any]) -> list[BlockEvent]:
    if len(batch) > limits.EVENTS_PER_BATCH:
        raise TooLarge(f"a batch holds at most {limits.EVENTS_PER_BATCH:,} events", field="events")
    return [parse_event(wire, f"events[{position}]") for position, wire in enumerate(batch)]


def parse_event(wire: Any, where: str = "event") -> BlockEvent:
    if not isinstance(wire, dict):
        raise Invalid("must be an object", field=where)
    given = {key: value for key, value in wire.items() if value is not None}
    op = given.get("op", "apply")
    if op not in ("apply", "delta", "patch"):
        raise Invalid(f"{op!r} is not one of apply, delta and patch", field=f"{where}.op")
    persistence = given.get("persistence", "persistent")
    if persistence not in ("persistent", "transient"):
        raise Invalid(f"{persistence!r} is neither persistent nor transient", field=f"{where}.persistence")
    for key in ("data", "actor"):
        if key in given:
            if not isinstance(given[key], dict):
                raise Invalid("must be an object or null", field=f"{where}.{key}")
            check_json(given[key], f"{where}.{key}")
    parent_id, branch = given.get("parent_id", ""), given.get("branch", "")
    return BlockEvent(
        block_id=check_name(given.get("block_id"), f"{where}.block_id"),
        op=op,
        data=given.get("data", {}),
        kind=check_name(given.get("kind", "text"), f"{where}.kind"),
        parent_id=None if parent_id == "" else check_name(parent_id, f"{where}.parent_id"),
        branch=None if branch == "" else check_name(branch, f"{where}.branch"),
        actor=given.get("actor"),
        transient=persistence == "transient",
    )
