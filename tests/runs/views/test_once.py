import re
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client

from runs.actions import members, submissions
from runs.encryption import unseal
from runs.models import Token
from runs.models.replies import StoredReply
from runs.models.uploads import Upload
from runs.protocol.errors import Conflict
from runs.views import once
from tests.support.forms import fields_of

TOKENS = "/settings/tokens/"
FORM = {"name": "ci", "kind": "user", "_once": "a nonce"}


def secret_in(response):
    return re.search(r'id="secret">(\S+)<', response.text)[1]


def made():
    return Token.objects.filter(name="ci").count()


def another_tab(member):
    client = Client()
    client.cookies.load({name: cookie.value for name, cookie in member.pages.cookies.items()})
    return client


def test_a_repeat_gets_the_same_secret_which_the_server_cannot_read(admin):
    first, second = (admin.pages.post(TOKENS, FORM) for _ in range(2))
    assert (made(), secret_in(first)) == (1, secret_in(second))
    assert "no-store" in second["Cache-Control"]
    stored = bytes(StoredReply.objects.get().body).decode()
    assert secret_in(first) not in stored
    with pytest.raises(Conflict):
        unseal(stored)


def test_another_nonce_field_or_user_is_another_submission(admin, reviewer):
    sent = [
        (admin, FORM),
        (admin, FORM | {"_once": "2"}),
        (admin, FORM | {"kind": "agent"}),
        (reviewer, FORM),
    ]
    assert len({secret_in(member.pages.post(TOKENS, form)) for member, form in sent}) == made() == 4


def test_a_page_without_scripts_acts_once_too(admin):
    for count in (1, 2):
        token = fields_of(admin.pages.get(TOKENS).text)["csrfmiddlewaretoken"][0]
        for _ in range(2):
            admin.pages.post(TOKENS, {"name": "ci", "kind": "user", "csrfmiddlewaretoken": token})
        assert made() == count


def test_a_repeated_upload_is_stored_once(admin):
    for _ in range(2):
        admin.pages.post("/runs/import/", {"files": SimpleUploadedFile("a.json", b"[]"), "_once": "1"})
    assert Upload.objects.count() == 1


def test_the_notice_is_shown_once_whether_or_not_the_first_reply_arrived(admin):
    form, lost = {"name": "leads", "_once": "1"}, another_tab(admin)
    lost.post("/settings/queues/", form)
    for tab in (admin.pages, lost):
        assert tab.get(tab.post("/settings/queues/", form)["Location"]).text.count("is ready for queues") == 1


def test_a_refused_form_may_be_sent_again(admin, reviewer):
    form = FORM | {"kind": "agent"}
    assert reviewer.pages.post(TOKENS, form).status_code in (403, 422)
    members.set_role(reviewer.user, "admin", by=admin.caller)
    assert (reviewer.pages.post(TOKENS, form).status_code, made()) == (200, 1)


@pytest.mark.parametrize("death", [RuntimeError, SystemExit])
def test_a_form_whose_outcome_is_unknown_is_not_done_again(admin, monkeypatch, death):
    def die(*args, **kwargs):
        raise death

    with monkeypatch.context() as patch, pytest.raises(death):
        patch.setattr("runs.views.members.render_form", die)
        admin.pages.post(TOKENS, FORM)
    monkeypatch.setattr(once, "WAIT_SECONDS", 0)
    again = admin.pages.post(TOKENS, FORM)
    assert (again.status_code, made()) == (409, 1) and "may have taken effect" in again.text


def test_a_repeat_waits_for_the_first_senders_reply(transactional_db, admin, monkeypatch):
    is_waiting, create, find = Event(), members.create_token, submissions.find_reply

    def create_slowly(*args, **kwargs):
        assert is_waiting.wait(60)
        return create(*args, **kwargs)

    def find_and_tell(submission):
        if found := find(submission):
            is_waiting.set()
        return found

    def send(tab):
        try:
            return secret_in(tab.post(TOKENS, FORM))
        finally:
            connection.close()

    monkeypatch.setattr(members, "create_token", create_slowly)
    monkeypatch.setattr(submissions, "find_reply", find_and_tell)
    with ThreadPoolExecutor(4) as pool:
        secrets = set(pool.map(send, [another_tab(admin) for _ in range(4)]))
    assert len(secrets) == made() == 1
