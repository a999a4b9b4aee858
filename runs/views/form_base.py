"""Between Django's forms and the refusals that actions raise."""

from typing import Any

from django import forms

from runs.protocol.errors import Invalid


class Form(forms.Form):
    def refuse(self, error: Invalid) -> None:
        """Show an action's refusal at its field."""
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
