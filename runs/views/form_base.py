"""Reading forms and query strings, and showing the errors that actions raise at a form's fields."""

import re
from typing import Any
from uuid import UUID

from django import forms
from django.http import QueryDict

from runs.protocol.errors import Invalid


class RawText(forms.Field):
    """Optional text, with a browser's CRLF line endings as LF. The action that gets the text validates it."""

    def clean(self, value: Any) -> str:
        return (value or "").replace("\r\n", "\n")


class Form(forms.Form):
    def refuse(self, error: Invalid) -> None:
        """Show an action's error at its field."""
        if error.field in self.fields:
            self.add_error(error.field, as_sentence(error.cause))
        else:
            self.add_error(None, str(error))


def cleaned(form: forms.Form) -> dict[str, Any]:
    """The values of a form that has no page of its own to show errors on."""
    for field, errors in form.errors.items():
        raise Invalid(str(errors[0]), field=field)
    return form.cleaned_data


def as_sentence(cause: str) -> str:
    return f"{cause[:1].upper()}{cause[1:].removesuffix('.')}."


def read_number(query: QueryDict, name: str) -> int | None:
    text = query.get(name, "")
    if text and not re.fullmatch("[0-9]{1,9}", text):
        raise Invalid("must be a whole number of at most nine digits", field=name)
    return int(text) if text else None


def read_id(query: QueryDict, name: str) -> UUID | None:
    """A query parameter that holds an id, alone or in a pasted link."""
    text = query.get(name, "").strip()
    found = re.search("[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", text.lower())
    if text and not found:
        raise Invalid("must be an id, or a link that holds one", field=name)
    return UUID(found[0]) if found else None
