import re

import pytest

from runs.text import duration, highlight, markdown, unmarked, visible


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        '<div hx-post="/logout/" hx-trigger="load">x</div>',
        "![tracker](https://elsewhere.example/pixel.png)",
        "[click](javascript:alert(1))",
        '```html"><img src=x>\n<img src=x>\n```',
    ],
)
def test_markdown_holds_nothing_that_acts_or_loads(text):
    assert not re.search(r'<(script|div|img)|<[^>]*(hx-|href="javascript)', markdown(text))


def test_markdown_is_rendered():
    assert "<strong>bold</strong>" in markdown("**bold** \ud800")


@pytest.mark.parametrize("character", ["\u202e", "\u200b", "\x00", "\r", "\ud800", "\u00a0", "\U000e0041"])
def test_what_cannot_be_seen_is_spelt_out(character):
    for shown in (visible(f"rm {character}x"), highlight(f"rm {character}x", "bash")):
        assert f"U+{ord(character):04X}" in shown and character not in shown


def test_code_is_coloured_by_language_or_file_name():
    assert highlight("if a < b: pass", "python") == highlight("if a < b: pass", "src/main.py")
    assert '<span class="t-k">if</span>' in highlight("if a < b: pass", "python")


def test_durations():
    assert [duration(each) for each in (0.041, 2, 12.4, 600, 7200, 259_200)] == [
        "41 ms",
        "2 s",
        "12 s",
        "10 min",
        "2 h",
        "3 d",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "I refunded **130.00**, see [the order](https://shop.example).",
            "I refunded 130.00, see the order.",
        ),
        ("## Plan\n\n- run `read_file`\n- then\nstop", "Plan run read_file then stop"),
        ("```sh\nrm *.old\n```", "rm *.old"),
        ("2 * 3 < 7 & <b>", "2 * 3 < 7 & <b>"),
    ],
)
def test_unmarked_keeps_only_the_words(text, words):
    assert unmarked(text) == words
