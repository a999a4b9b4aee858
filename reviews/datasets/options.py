"""An export's options. The command, the API and the page all parse into `Options`."""

from collections.abc import Mapping
from datetime import UTC, datetime, time
from typing import Annotated, Any, Literal, TypeVar

import regex
from django.utils.dateparse import parse_date, parse_datetime
from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator

from runs.protocol.errors import Invalid
from runs.protocol.paths import format_path

M = TypeVar("M", bound=BaseModel)

Extra = Literal["rules", "screening", "bulk", "expiries", "rewards", "samples", "incomplete"]
EXTRAS: dict[str, str] = {
    "rules": "Decisions by rules",
    "screening": "Calls that a screening model allowed (model-labelled)",
    "bulk": "Answers given in bulk",
    "expiries": "Expiries, as bad turns",
    "rewards": "Imported rewards, as ratings",
    "samples": "The demo's samples",
    "incomplete": "Remote agents' turns without their system prompt and tools",
}


class Options(BaseModel):
    since: datetime | None = Field(None, description="Runs started at or after this date or time (UTC).")
    until: datetime | None = Field(None, description="Runs started up to this time, or the end of this date.")
    agent: str | None = Field(None, description="Runs of this agent.")
    tool: str | None = Field(None, description="Turns that call this tool.")
    model: str | None = Field(None, description="Turns that this model wrote.")
    reviewer: str | None = Field(None, description="Turns that this person decided or labelled.")
    batch: int | None = Field(None, ge=1, le=2**53, description="Runs in the batch with this id.")
    min_rating: float | None = Field(
        None, ge=0, le=1, description="Count unjudged turns as good in runs rated at least this."
    )
    include: list[Extra] = Field([], description=f"Also use any of: {', '.join(EXTRAS)}.")
    redact: list[Annotated[str, Field(min_length=1, max_length=1000)]] = Field(
        [], max_length=50, description="Also mask `email`, `phone`, `card` or a regular expression."
    )

    @field_validator("since", "until", mode="before")
    @classmethod
    def _parse_time(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, str):
            return given
        if day := parse_date(given):
            return datetime.combine(day, time.max if info.field_name == "until" else time.min)
        # In a query string, the + of a time zone arrives as a space.
        if moment := parse_datetime(regex.sub(r"(?<=:\S+) (?=\d\d:?\d\d$)", "+", given)):
            return moment
        raise ValueError("must be a date or a time, such as 2026-05-20 or 2026-05-20T14:00:00Z")

    @field_validator("since", "until")
    @classmethod
    def _in_utc(cls, moment: datetime | None) -> datetime | None:
        try:
            return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
        except OverflowError:
            raise ValueError("is out of range") from None

    @field_validator("include", mode="before")
    @classmethod
    def _split_at_commas(cls, given: Any) -> Any:
        if isinstance(given, list) and all(isinstance(each, str) for each in given):
            return sorted({word.strip() for each in given for word in each.split(",")})
        return given

    @field_validator("redact")
    @classmethod
    def _compiles(cls, patterns: list[str]) -> list[str]:
        for pattern in patterns:
            try:
                matches_empty = regex.match(pattern, "")
            except (regex.error, RecursionError) as error:
                raise ValueError(f"'{pattern}' is not a regular expression: {error}") from None
            if matches_empty:
                raise ValueError(f"'{pattern}' matches the empty text, and so everywhere")
        return patterns

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, include=set(Options.model_fields))


def parse(model: type[M], given: Mapping[str, Any]) -> M:
    """From a form or a command line, where blank means unset."""
    values = {name: given[name] for name in model.model_fields if given.get(name) not in (None, "")}
    return validate(model, values)


def validate(model: type[M], values: Any) -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise Invalid(first["msg"].removeprefix("Value error, "), field=format_path(first["loc"])) from None
