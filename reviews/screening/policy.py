"""Turning screening on and off, and changing its policy or model. Only admins may."""

from django.db import transaction
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field

from reviews.models.screening import Screening
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.encryption import seal
from runs.hosted.providers import check_model_choice
from runs.models import Caller, Project
from runs.models.access import ADMINS
from runs.protocol import strict_json
from runs.protocol.errors import Invalid, NotFound
from runs.protocol.strict_json import Json

POLICY_LENGTH = 10_000


class ScreeningDraft(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model: str
    policy: str = Field(max_length=POLICY_LENGTH, description="What is safe and what is not, in words.")
    base_url: str | None = Field(default=None, description="By default, the site's own model server.")
    api_key: str | None = Field(
        default=None,
        description="Never shown again. If left out, the stored key stays while `base_url` does.",
    )


def screening_of(project: Project, *, lock: bool = False) -> Screening | None:
    rows = Screening.objects.select_for_update(no_key=True) if lock else Screening.objects.all()
    return rows.filter(project=project).first()


def require_screening(project: Project, *, lock: bool = False) -> Screening:
    if screening := screening_of(project, lock=lock):
        return screening
    raise NotFound("Screening is off in this project.")


@transaction.atomic
def set_screening(draft: ScreeningDraft, *, by: Caller) -> Screening:
    """It applies to the requests that have no verdict yet. Saving the same again changes nothing."""
    by.require(ADMINS, "set up screening")
    model, base_url = draft.model.strip(), (draft.base_url or "").strip().rstrip("/")
    policy = strict_json.storable(draft.policy).replace("\r\n", "\n").strip()
    api_key = draft.api_key and draft.api_key.strip()
    check_model_choice(model, base_url, api_key or "")
    if not policy:
        raise Invalid("cannot be blank", field="policy")
    Project.objects.select_for_update(no_key=True).get(pk=by.project.pk)  # There may be no row to lock.
    stored = screening_of(by.project, lock=True)
    before = _audit_detail(stored) if stored else {}
    screening = stored or Screening(project=by.project)
    # A key belongs to its server. Otherwise one admin could send another's key to an address of their own.
    if api_key is not None or base_url != screening.base_url:
        screening.sealed_key = seal(api_key) if api_key else ""
    screening.model, screening.base_url, screening.policy = model, base_url, policy
    after = _audit_detail(screening)
    if after == before and not api_key:
        return screening
    screening.changed_by_name, screening.changed_at = by.name, timezone.now()
    screening.save()
    if not screening.has_current_backtest:
        screening.cases.exclude(due_at=None).delete()
    if stored:
        audit("screening.changed", model, by=by, before=before, after=after, new_key=bool(api_key))
    else:
        audit("screening.turned_on", model, by=by, **after)
    announce(by.project.pk, "screening")
    return screening


@transaction.atomic
def turn_off_screening(*, by: Caller) -> None:
    """Verdicts stay on their requests. Screened rules stay too, and allow nothing."""
    by.require(ADMINS, "turn screening off")
    screening = require_screening(by.project, lock=True)
    audit("screening.turned_off", screening.model, by=by, **_audit_detail(screening))
    screening.delete()
    announce(by.project.pk, "screening")
    announce(by.project.pk, "requests")


def _audit_detail(screening: Screening) -> Json:
    named = {name: getattr(screening, name) for name in ("model", "base_url", "policy")}
    return named | {"has_key": bool(screening.sealed_key)}
