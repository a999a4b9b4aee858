"""A batch's questions about a whole run."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator

from reviews.labelling.agreement import Level

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]

SCALE_POINTS = 11


class RubricQuestion(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: ShortText = Field(description="The question, which is also its key in `scores`.")
    type: Literal["scale", "choice", "flag", "text"]
    min: int = Field(1, ge=0, le=100)
    max: int = Field(5, ge=0, le=100)
    level: Level = Field("ordinal", description="How agreement on a scale is measured.")
    options: list[ShortText] = Field([], max_length=20)

    @model_validator(mode="after")
    def _can_be_answered(self) -> Self:
        if self.type == "scale" and not 0 < self.max - self.min < SCALE_POINTS:
            raise ValueError(f"a scale has 2 to {SCALE_POINTS} points, from `min` up to `max`")
        if self.type == "choice" and not 2 <= len(set(self.options)) == len(self.options):
            raise ValueError("a choice needs two or more options, all different")
        return self

    @property
    def answers(self) -> list[Any]:
        """What a scale or a choice offers."""
        if self.type == "scale":
            return list(range(self.min, self.max + 1))
        return self.options if self.type == "choice" else []

    def problem(self, value: Any) -> str | None:
        if self.type == "flag":
            return None if isinstance(value, bool) else "must be true or false"
        if self.type == "text":
            return None if isinstance(value, str) else "must be text"
        if value in self.answers and not isinstance(value, bool):
            return None
        return f"must be one of: {', '.join(map(str, self.answers))}"


def questions_in(rubric: list[Any]) -> list[RubricQuestion]:
    return [RubricQuestion.model_validate(question) for question in rubric]
