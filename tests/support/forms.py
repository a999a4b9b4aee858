"""What a browser would post for some HTML."""

import re
from html.parser import HTMLParser


class _Form(HTMLParser):
    def __init__(self):
        super().__init__()
        self.values, self.open, self.templates = {}, None, 0

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        self.templates += tag == "template"
        if self.templates:
            return
        if tag == "input" and "name" in given:
            if given.get("type") not in ("radio", "checkbox") or "checked" in given:
                self.values.setdefault(given["name"], []).append(given.get("value") or "")
        elif tag in ("textarea", "select"):
            self.open, self.text = (tag, given["name"]), ""
        elif tag == "option" and ("selected" in given or self.open[1] not in self.values):
            self.values[self.open[1]] = [given["value"]]

    def handle_data(self, data):
        if self.open:
            self.text += data

    def handle_endtag(self, tag):
        self.templates -= tag == "template"
        if self.open and self.open[0] == tag:
            if tag == "textarea":
                self.values[self.open[1]] = [re.sub("\r\n?|\n", "\r\n", self.text.removeprefix("\n"))]
            self.open = None


def fields_of(html):
    form = _Form()
    form.feed(html)
    return form.values


def labelled(html, **values):
    """Values by the name of the first typed field with each label."""
    find = r'<label [^>]*for="([^"]+)">{}</label>'
    return {re.search(find.format(label), html, re.IGNORECASE)[1]: value for label, value in values.items()}


def confirmed(client, url, data=None, **options):
    """Post a form that must ask first, and agree."""
    question = client.post(url, data, **options)
    assert question.status_code == 428, question.text
    return client.post(url, (data or {}) | {"_confirmed": fields_of(question.text)["_confirmed"]}, **options)
