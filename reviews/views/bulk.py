"""Approving or denying the selected requests, after showing each of them."""

from uuid import UUID

from django import forms
from django.http import HttpResponse

from reviews.actions.answers import answer_all, why_not_approve_in_bulk
from reviews.actions.claims import holders, release
from reviews.actions.quorum import why_not_approve
from reviews.inbox.answer_form import QUICK_REASONS, read_denial, read_revision
from reviews.inbox.listing import PAGE
from reviews.inbox.page import InboxPage
from reviews.inbox.request_text import RequestText
from runs.actions.requests import describe_resolution
from runs.models import Caller, HitlRequest, Via
from runs.models.access import ANSWERERS
from runs.protocol.answers import Decision
from runs.protocol.errors import Invalid
from runs.views.form_base import Form, RawText, cleaned
from runs.views.pages import PageRequest, page


class BulkForm(Form):
    do = RawText()
    denial = RawText()
    # The page lists, for each button, the requests that it said the button would answer.
    approve = forms.Field(required=False, widget=forms.MultipleHiddenInput)
    deny = forms.Field(required=False, widget=forms.MultipleHiddenInput)

    def revision_seen(self, hitl_request: HitlRequest) -> int:
        return read_revision(self.data.get(f"revision-{hitl_request.id}", ""))


@page(ANSWERERS, methods=("GET", "POST"))
def bulk(request: PageRequest) -> HttpResponse:
    inbox = InboxPage(request)
    if request.method == "POST":
        return _answer(request, inbox)
    selected = _find(request.GET.getlist("id"), request.caller)
    release(inbox.tab, by=request.caller)
    held = holders(each.id for each in selected)
    items = [(each, RequestText(each), held.get(each.id), _refusal(each, request)) for each in selected]
    counts = {
        "approvable": sum(not refusal for *_, refusal in items),
        "deniable": sum(each.is_pending for each in selected),
    }
    # A draft reason is kept under this name, so that it comes back only for the same requests.
    selection = " ".join(sorted(each.id.hex[:12] for each in selected))
    context = inbox.context(None, items=items, selection=selection, quick_reasons=QUICK_REASONS, **counts)
    return inbox.pane("inbox/bulk.html", context)


def _refusal(hitl_request: HitlRequest, request: PageRequest) -> str:
    if not hitl_request.is_pending:
        return describe_resolution(hitl_request)
    return why_not_approve_in_bulk(hitl_request) or why_not_approve(hitl_request, request.caller, Via.BULK)


def _answer(request: PageRequest, inbox: InboxPage) -> HttpResponse:
    form = BulkForm(request.POST)
    values = cleaned(form)
    action, _, pick = values["do"].partition(":")
    if action not in (Decision.APPROVE, Decision.DENY):
        raise Invalid("Requests can only be approved or denied in bulk.")
    decision = Decision(action)
    seen = {each: form.revision_seen(each) for each in _find(values[decision], request.caller)}
    reason = read_denial(pick, values["denial"].strip()) if decision == Decision.DENY else ""
    refused = answer_all(seen, decision, reason, by=request.caller)
    verb = "Approved" if decision == Decision.APPROVE else "Denied"
    done = f"{verb} {len(seen) - len(refused)} of {len(seen)}."
    if not refused:
        return inbox.show_next(done=done)
    causes = [(RequestText(each), cause) for each, cause in refused.items()]
    return inbox.pane("inbox/bulk_result.html", inbox.context(None, summary=done, refused=causes))


def _find(ids: list[str], caller: Caller) -> list[HitlRequest]:
    if len(ids) > PAGE:
        raise Invalid(f"Select at most {PAGE} requests at a time.")
    try:
        wanted = list(dict.fromkeys(map(UUID, ids)))
    except ValueError:
        raise Invalid("is not the id of a request", field="id") from None
    found = HitlRequest.objects.filter(project=caller.project).select_related("invocation").in_bulk(wanted)
    if not found:
        raise Invalid("Select some requests first.")
    return [found[each] for each in wanted if each in found]
