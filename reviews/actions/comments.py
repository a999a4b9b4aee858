from django.db import transaction

from reviews.models.inbox import Comment
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.models import Caller, HitlRequest
from runs.models.access import ANSWERERS
from runs.protocol.errors import Invalid

COMMENT_LENGTH = 5_000


@transaction.atomic
def add_comment(hitl_request: HitlRequest, text: str, *, by: Caller) -> Comment:
    by.require(ANSWERERS, "comment on a request")
    text = text.strip()
    if not text:
        raise Invalid("cannot be blank", field="comment")
    if len(text) > COMMENT_LENGTH:
        raise Invalid(f"is longer than {COMMENT_LENGTH:,} characters", field="comment")
    audit("request.commented", hitl_request.hitl_id, by=by, run=hitl_request.invocation_id, text=text)
    announce(hitl_request.project_id, "comments")
    return Comment.objects.create(request=hitl_request, author=by.name, text=text)
