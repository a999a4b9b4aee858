"""Validation of a reviewer's edit or reply. It may be slow, so it runs before the run is locked."""

from runs import hooks
from runs.models import HitlRequest
from runs.protocol import schemas, strict_json
from runs.protocol.answers import Answer, Decision
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json


class CheckedAnswer(Answer):
    """An answer with its validation result. A late or stale answer is reported before an invalid one."""

    _edit: Json | None = None
    _refusal: Invalid | None = None

    def edit(self) -> Json | None:
        """The arguments as they would run."""
        self.raise_if_refused()
        return self._edit

    def raise_if_refused(self) -> None:
        if self._refusal:
            raise self._refusal


def check_ahead(hitl_request: HitlRequest, given: Answer) -> CheckedAnswer:
    """Call it outside any transaction: it runs the agent's context providers and its tool's validators."""
    if isinstance(given, CheckedAnswer):
        return given
    checked = CheckedAnswer.model_construct(**dict(given))
    if not hitl_request.is_pending:
        return checked
    try:
        if given.decision == Decision.RESPOND:
            _check_value(hitl_request, given.value)
        elif given.decision == Decision.APPROVE and given.arguments is not None:
            # Arguments change only with the revision, which is compared again under the lock.
            is_unchanged = given.revision == hitl_request.revision and strict_json.same(
                given.arguments, hitl_request.arguments
            )
            checked._edit = None if is_unchanged else _checked_edit(hitl_request, given.arguments)
    except Invalid as error:
        checked._refusal = error
    return checked


def _check_value(hitl_request: HitlRequest, value: object) -> None:
    if value is None or (isinstance(value, str) and not value.strip()):
        raise Invalid("a reply cannot be blank", field="value")
    strict_json.check_json(value, "value")
    if hitl_request.schema and hitl_request.arguments is None:
        schemas.check_value(hitl_request.schema, value, "value")


def _checked_edit(hitl_request: HitlRequest, arguments: Json) -> Json:
    if not hitl_request.editable:
        raise Invalid("this agent cannot take an edit; deny or reply instead", field="arguments")
    strict_json.check_json(arguments, "arguments")
    if hitl_request.schema:
        schemas.check_value(hitl_request.schema, arguments, "arguments")
    for check in hooks.check_edit.functions:
        if (coerced := check(hitl_request, arguments)) is not None:
            arguments = coerced
    return arguments
