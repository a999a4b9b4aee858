from django.test import Client
from django.urls import reverse


def test_signing_in_after_a_refused_form_returns_to_the_forms_page(db):
    reply = Client().post(reverse("revoke_token", args=[1]), headers={"Referer": reverse("tokens")})
    assert reply["Location"] == "/login/?next=/settings/tokens/"


def test_opening_an_address_that_only_takes_forms_shows_a_page(admin):
    reply = admin.pages.get(reverse("start_run"))
    assert (reply.status_code, reply["Allow"]) == (405, "POST")
    assert "This address takes POST" in reply.text and 'href="/"' in reply.text
