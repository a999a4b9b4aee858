"""Asking for confirmation before a form does something that cannot be undone."""

import hashlib
import json
from collections.abc import Sequence

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from runs.protocol.errors import Refused
from runs.views.once import CSRF_FIELD, NONCE_FIELD

AGREEMENT_FIELD = "_confirmed"
_FRESH = (CSRF_FIELD, NONCE_FIELD, AGREEMENT_FIELD)  # The confirmation form sends new values for these.


class Unconfirmed(Refused):
    """Raised by `ask_first`. The `page` decorator replies with `response`."""

    status = 428
    code = "unconfirmed"

    def __init__(self, question: str, response: HttpResponse) -> None:
        super().__init__(question)
        self.response = response


def ask_first(request: HttpRequest, question: str, effects: Sequence[str], *, button: str, back: str) -> None:
    """Return only if this POST agrees to exactly these `effects`. Call it just before the action.

    Otherwise the person reads them, on a page or for htmx in a dialog, and `button` sends the same form
    again. If the effects have changed by then, the person is asked again. Empty effects are left out.
    """
    effects = [effect for effect in effects if effect]
    agreement = hashlib.sha256(json.dumps([request.path, question, effects]).encode()).hexdigest()
    if request.POST.get(AGREEMENT_FIELD) == agreement:
        return
    sent = [(name, value) for name, values in request.POST.lists() for value in values if name not in _FRESH]
    context = {
        "question": question,
        "effects": effects,
        "button": button,
        "back": back,
        "fields": [*sent, (AGREEMENT_FIELD, agreement)],
        "has_changed": AGREEMENT_FIELD in request.POST,
    }
    template = "confirm_question.html" if request.headers.get("HX-Request") else "confirm.html"
    raise Unconfirmed(question, render(request, template, context, status=Unconfirmed.status))
