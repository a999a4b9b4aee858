import html
import re

from django.utils.html import strip_tags
from hypothesis import given, settings
from hypothesis import strategies as st

from runs.schema_forms import show_arguments, summarize_call
from runs.schema_forms.diffs import show_diff


def test_a_call_fits_one_line():
    call = summarize_call("refund", {"order_id": "A-1042", "amount": 480.0})
    assert call == 'refund(order_id="A-1042", amount=480.00)'
    assert summarize_call("f", {"rate": 0.125, "id": 2**70}) == f"f(rate=0.125, id={2**70})"
    long = summarize_call("write", {"content": "x\n" * 9000, "path": "a.txt"})
    assert len(long) < 130
    assert long.endswith('path="a.txt")')


def test_text_is_told_from_numbers_and_hidden_characters_show():
    shown = show_arguments({"a": "50", "b": 50, "c": "", "d": "pay\u202eme", "e": "<script>"})
    assert [strip_tags(each).strip() for each in re.findall("<dd.*?</dd>", shown, re.DOTALL)] == [
        "&quot;50&quot;",
        "50",
        "&quot;&quot;",
        "payU+202Eme",
        "&lt;script&gt;",
    ]


def test_code_and_diffs_are_highlighted():
    assert 't-k">DELETE' in show_arguments({"query": "DELETE FROM carts"})
    assert 't-k">def' in show_arguments({"path": "a.py", "content": "def f():\n    pass\n"})
    assert 't-gi">+<ins>c</ins>' in show_arguments({"old_string": "a\nb", "new_string": "a\nc"})


def test_an_edit_shows_before_and_after():
    shown = show_arguments(
        {"amount": 129.5, "new": 1, "same": 2}, None, {"amount": 349.0, "old": 1, "same": 2}
    )
    assert "".join(strip_tags(shown).split()) == "amountwas349.00→129.50new1addedsame2oldwas1→leftout"


def test_nothing_of_a_large_value_is_left_out():
    assert "19999" in show_arguments({"rows": [{"n": number} for number in range(20_000)]})


def test_a_secret_is_folded():
    assert "<details>" in show_arguments({"key": "k"}, {"properties": {"key": {"writeOnly": True}}})


def test_a_one_line_change_has_its_words_marked_and_both_texts_folded():
    shown = show_arguments({"path": ".env", "old": "db?sslmode=require", "new": "db?sslmode=disable"})
    diff, _, folded = shown.partition('<details class="fields-folded">')
    assert "-db?sslmode=<del>require</del>" in diff and "+db?sslmode=<ins>disable</ins>" in diff
    assert "db?sslmode=require" in folded and "db?sslmode=disable" in folded
    assert "<details" not in show_arguments({"after": "2026-01-01", "before": "2026-02-01"})
    assert "+rm <ins>-rf </ins>x" in show_arguments({"command": "rm -rf x"}, None, {"command": "rm x"})


@settings(max_examples=200)
@given(*[st.lists(st.text("ab <&-+", max_size=6), max_size=3).map("\n".join)] * 2)
def test_a_short_diff_holds_both_texts_whole(old, new):
    if old == new:
        assert show_diff(old, new) is None
        return
    lines = html.unescape(strip_tags(show_diff(old, new))).split("\n")
    for text, signs in ((old, " -"), (new, " +")):
        assert "\n".join(line[1:] for line in lines if line[0] in signs).rstrip("\n") == text.rstrip("\n")


def test_crlf_is_said_once_and_a_stray_carriage_return_is_still_marked():
    email = show_arguments({"body": "Hello,\r\n\r\nBye\r\n"})
    assert email.count("CRLF") == 1 and "U+000D" not in email
    assert show_arguments({"body": "rm x\recho\r\n"}).count("U+000D") == 2
    assert "<del>" in show_diff("a\r\nb", "a\nb") and "U+000D" in show_diff("a\r\nb", "a\nb")
