"""The inbox, through a member's test client or in a browser."""

import html
import re

from django.utils.html import strip_tags
from playwright.sync_api import expect

from tests.support.forms import fields_of, labelled


def htmx(tab="tab"):
    return {"HX-Request": "true", "X-Sayso-Tab": tab}


def get(member, path, tab="tab", **params):
    return member.pages.get(path, params, headers=htmx(tab))


def post(member, path, data=None, tab="tab"):
    return member.pages.post(path, data, headers=htmx(tab))


def words(response):
    return " ".join(html.unescape(strip_tags(response.text.replace("<", " <"))).split())


def shown(response):
    """The id of the request that a response opens."""
    found = re.search('data-request="([^"]+)"', response.text)
    return found and found[1]


def listed(member, **filters):
    return re.findall('<li id="row-([^"]+)"', get(member, "/inbox/list/", **filters).text)


def ids(*requests):
    return [str(request.id) for request in requests]


def press(member, request, do, typed=None, page=None, **boxes):
    """Open a request and press a button, having filled typed fields by label and other boxes by name."""
    page = (page or get(member, request.get_absolute_url())).text
    data = fields_of(page) | labelled(page, **typed or {}) | boxes | {"do": do}
    return post(member, f"/inbox/{request.id}/answer/", data)


def expect_open(page, request):
    expect(page.locator("[data-request]")).to_have_attribute("data-request", str(request.id))


def ready(page):
    """Wait until the guard lets the shown request be answered."""
    expect(page.locator("[name=do]").first).to_have_attribute("aria-disabled", "false")
