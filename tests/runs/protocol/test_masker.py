import json
from itertools import pairwise
from urllib.parse import quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runs.protocol.credentials import SHAPES
from runs.protocol.masker import Masker, restore
from runs.protocol.secrets import MASK

# Built from parts, so that no scanner takes this file for a leak.
BODY = "Qq7" * 16
TOKENS = [
    *(f"{prefix}{BODY}" for prefix in ("ghp_", "github_pat_", "sk-", "sk-proj-", "sk-ant-api03-", "sayso_")),
    *(
        f"{prefix}{BODY}"
        for prefix in ("xapp-1-", "xoxb-", "xoxe.xoxp-", "glpat-", "hf_", "AIza", "sk_live_")
    ),
    *(f"{prefix}{'Q7' * 8}" for prefix in ("AKIA", "ASIA")),
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
]
ENCRYPTED = "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,Q7Q7\n\n"


def armoured(kind, headers=""):
    return f"-----BEGIN {kind}-----\n{headers}{BODY}\n{BODY}\n-----END {kind}-----"


KEYS = [
    armoured("RSA PRIVATE KEY", ENCRYPTED),
    armoured("OPENSSH PRIVATE KEY"),
    armoured("PGP PRIVATE KEY BLOCK", "Comment: made-by-hand\n\n"),
]
examples = settings(max_examples=150)


@pytest.mark.parametrize("credential", TOKENS + KEYS, ids=lambda text: text[:20])
def test_a_credential_is_masked_whole_wherever_it_stands(credential):
    for before in ("", "key ", "key=", "key:\\n", "\\t", "\\u0022", "key%3D", "\x1b[32m"):
        assert Masker().text(f"{before}{credential} rest") == f"{before}{MASK} rest"
    assert Masker().text(json.dumps(f"a\n{credential}\nb")) == json.dumps(f"a\n{MASK}\nb")
    for end in range(len(credential)):
        assert "Q" not in Masker().growing_text(f"key {credential[:end]}")


def test_only_the_password_of_an_address_is_masked():
    assert Masker().text("postgres://app:hunter2@db:5432/x") == f"postgres://app:{MASK}@db:5432/x"


@pytest.mark.parametrize(
    "text",
    [
        "a task-0123456789abcdef0123456789abcdef0123 and sk-learn-is-a-library",
        "https://example.com:8000/a@b and git@example.com:a/b",
        "Bearer tokens-are-described-elsewhere, ASIAN, commit 81dabd4c0ffee81dabd4c0ffee81dabd4c0ffee0",
        armoured("PUBLIC KEY"),
        "data:image/png;base64,AAAA/AKIA" + "Q7" * 8,
    ],
)
def test_other_text_is_left_alone(text):
    assert Masker(["AAAA"]).text(text) == text


def test_text_made_of_beginnings_does_not_hang_any_pattern():
    """In quadratic time, each of these would take billions of steps."""
    for shape in SHAPES:
        for unit in (shape.prefix, f"{shape.prefix}a:"):
            assert shape.pattern.sub("", unit * (200_000 // len(unit)), timeout=20) is not None


secret_texts = st.text('ab"\\é &\n', min_size=4, max_size=8).map(lambda text: f"X{text}Y")
fillers = st.text("ab c\n", max_size=6)


@examples
@given(secret_texts, fillers, fillers)
def test_a_secret_is_masked_in_each_spelling(secret, before, after):
    nested = json.dumps(json.dumps(secret)[1:-1])[1:-1]
    for spelt in (secret, json.dumps(secret)[1:-1], nested, repr(secret)[1:-1], quote_plus(secret)):
        assert Masker([secret]).text(before + spelt + after) == before + MASK + after


@examples
@given(secret_texts, fillers, fillers, st.lists(st.integers(0, 22)))
def test_no_way_of_splitting_a_stream_shows_part_of_a_secret(secret, before, after, cuts):
    masker, whole = Masker([secret]), before + secret + after
    edges = [0, *sorted(cuts), len(whole)]
    events = [{"content": whole[start:stop]} for start, stop in pairwise(edges)]
    shown = "".join(each["content"] for each in masker.events(None, events))
    assert shown.replace(MASK, "") == before + after
    for edge in edges:
        assert masker.text(whole).startswith(masker.growing_text(whole[:edge]))


def test_overlapping_secrets_leave_nothing_of_either():
    assert Masker(["abcdef", "defghi"]).text("xabcdefghix") == f"x{MASK}x"


def test_a_secret_that_is_a_common_word_breaks_no_structure():
    masker = Masker(["user", "text", "success", "password"])
    message = {"role": "user", "content": [{"type": "text", "text": "user"}]}
    assert masker.message(message) == {"role": "user", "content": [{"type": "text", "text": MASK}]}
    call = {"name": "user", "status": "success", "arguments": {"password": "password"}}
    assert masker.block("tool_use", call) == call | {"arguments": {"password": MASK}}


def test_restoring_gives_back_only_what_was_left_as_shown():
    stored = {"pin": 1234, "keys": ["k1", "k2"], "note": "is 1234", "n": 1}
    shown = {"pin": MASK, "keys": [MASK, MASK], "note": f"is {MASK}", "n": 1}
    assert restore(shown | {"n": 2}, shown, stored) == stored | {"n": 2}
    assert restore({"pin": 9, "keys": [MASK]}, shown, stored) == {"pin": 9, "keys": [MASK]}
