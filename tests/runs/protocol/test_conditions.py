import posixpath
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runs.protocol import shell
from runs.protocol.conditions import check_condition, check_together, holds
from runs.protocol.errors import Invalid

many_examples = settings(max_examples=300)


def judge(op, value, found):
    """The result, which in these cases is the same for every effect."""
    condition = {"path": "x", "op": op, "value": value}
    [result] = {holds(condition, {"x": found}, restricts=restricts) for restricts in (False, True)}
    return result


COMPOUND = [
    "git status && rm -r x",
    "git status; rm -r x",
    "git status | sh",
    "git status & rm -r x",
    "git status $(rm -r x)",
    'git status "$(rm -r x)"',
    "git status `rm -r x`",
    "git status\nrm -r x",
    "git status\rrm -r x",
    "git status > /etc/passwd",
    "git status <(rm -r x)",
    "git status ${x:=y}",
    "git status $'\\'' ; rm -r x #'",
    "git status \\\\; rm -r x",
    'git status "\'"; rm -r x "\'"',
    "git status '; rm -r x",
    "(rm -r x)",
]


@pytest.mark.parametrize("command", COMPOUND)
def test_a_compound_command_is_judged_only_by_eq(command):
    assert judge("command_prefix", "git status", command) is None
    assert judge("glob", "git *", command) is None
    assert judge("eq", command, command) is True
    assert judge("eq", "git status", command) is False


@pytest.mark.parametrize(
    ("prefix", "command", "expected"),
    [
        ("git", "git", True),
        ("git status", "  git\tstatus --short", True),
        ("git commit", "git commit -m 'fix a; b && $(c)'", True),
        ("rm", "r\\m -r x", True),
        ("rm", "'r'm -r x", True),
        ("git", "gitk", False),
        ("git", "git-evil status", False),
        ("git status", "git statusx", False),
        ("git status", "git", False),
        ("git status", "'git status'", False),
        ("git push", "git commit -m push", False),
        ("rm", "echo rm", False),
        ("rm", "sudo apt update", False),
        ("rm", "", False),
        ("git", "./git status", None),
        ("rm", "/bin/rm -r x", None),
        ("rm", "sudo rm -r x", None),
        ("rm", "A=1 rm -r x", None),
        ("rm", "bash -c 'cd x; rm y'", None),
        ("rm", "$X -r x", None),
        ("rm", "/bin/r? -r x", None),
        ("rm", "! rm x", None),
        ("git push", "git -C repo push", None),
        ("git push", "git $VERB", None),
        ("git", "git 'unclosed", None),
        ("git", ["git", "status"], None),
        pytest.param("git", "git " + "x" * shell.LONGEST_COMMAND, None, id="too long"),
    ],
)
def test_a_command_prefix_compares_whole_words(prefix, command, expected):
    assert judge("command_prefix", prefix, command) is expected


@pytest.mark.parametrize(
    ("folder", "path", "expected"),
    [
        ("/data", "/data", True),
        ("/data/", "/data/a/./b.txt", True),
        ("/data", "/data/a/../b", True),
        ("/etc", "//etc/passwd", True),
        ("/etc", "/data/../etc/passwd", True),
        ("/", "/anything", True),
        (".", "src/app.py", True),
        ("/data", "/data/../etc", False),
        ("/data", "/data-old", False),
        ("/data", "/data/..", False),
        ("/data", "data/x", None),
        ("src", "/src/x", None),
        (".", "src/../../x", None),
        (".", "~/.ssh/id", None),
        (".", "file:///etc/passwd", None),
        ("/data", "/data/$HOME", None),
        ("/data", "/data/..\\etc", None),
        ("/data", "/data/%2e%2e/etc", None),
        ("/data", "/data/x\x00", None),
        ("/data", "/data/x; rm -r /", None),
        ("/data", "", None),
    ],
)
def test_a_path_is_resolved_and_compared_by_whole_folders(folder, path, expected):
    assert judge("path_under", folder, path) is expected


@pytest.mark.parametrize(
    ("op", "value", "found", "expected"),
    [
        ("lt", 50, 49.99, True),
        ("lt", 50, 50, False),
        ("lte", 50, 50.0, True),
        ("gt", 0.5, 10**400, True),
        ("gte", 50, 49, False),
        ("lt", 100, "50", None),
        ("lt", 100, True, None),
        ("lt", 100, None, None),
        ("eq", 1, 1.0, True),
        ("eq", 1, True, None),
        ("eq", 50, "50", None),
        ("eq", None, "text", False),
        ("eq", {"a": [1]}, {"a": [True]}, False),
        ("in", ["eu", "us"], "us", True),
        ("in", ["eu", "us"], "u", False),
        ("in", [0, 1], False, None),
        ("glob", "*@shop.example", "o'neil@shop.example", True),
        ("glob", "*@shop.example", "a@shop.example.org", False),
        ("glob", "A-*", "B-1", False),
        ("glob", "/data/*", "/data/../etc", None),
        ("glob", "5*", 50, None),
        ("glob", ["*.env", "*.pem"], "key.pem", True),
        ("glob", ["*.env", "*.pem"], "key.txt", False),
        ("path_under", ["/srv/keys", "/srv/secrets"], "/srv/secrets/a", True),
        ("path_under", ["/srv/keys", "src"], "/srv/other", None),
        ("command_prefix", ["git clean", "git reset"], "git reset --hard", True),
        ("command_prefix", ["git clean", "git reset"], "git status", False),
        ("only_keys", ["a", "b"], {"a": 1}, True),
        ("only_keys", ["a", "b"], {"a": 1, "force": True}, False),
        ("only_keys", ["a"], ["a"], None),
    ],
)
def test_values_are_compared_only_with_their_own_type(op, value, found, expected):
    assert judge(op, value, found) is expected


def test_a_path_reaches_into_the_arguments_and_a_missing_one_is_not_judged():
    arguments = {"items": [{"sku": "A"}], "note": "text"}
    results = {
        path: holds({"path": path, "op": "eq", "value": "A"}, arguments)
        for path in ("items[0].sku", "items[1].sku", "items.sku", "note[0]", "other")
    }
    assert results == dict.fromkeys(results) | {"items[0].sku": True}


@pytest.mark.parametrize(
    ("path", "op", "value", "field"),
    [
        ("a..b", "eq", 1, "path"),
        ("", "eq", 1, "path"),
        ("a", "lt", "50", "value"),
        ("a", "lt", True, "value"),
        ("a", "lt", float("nan"), "value"),
        ("a", "in", "eu", "value"),
        ("a", "in", [], "value"),
        ("a", "command_prefix", " ", "value"),
        ("a", "command_prefix", "a && b", "value"),
        ("a", "glob", "a | *", "value"),
        ("a", "path_under", "../up", "value"),
        ("a", "path_under", "/srv/keys, /srv/secrets", "value"),
        ("a", "path_under", "/srv/keys ", "value"),
        ("a", "path_under", "/srv/keys/*", "value"),
        ("a", "path_under", ["/srv", "“/etc”"], "value"),
        ("a", "glob", "*.env,*.pem", "value"),
        ("a", "glob", ["*.{env,pem}"], "value"),
        ("a", "glob", "'*.env'", "value"),
        ("a", "glob", "*.env\u200b", "value"),
        ("a", "glob", [], "value"),
        ("a", "glob", ["*.env", 5], "value"),
        ("a", "glob", ["x"] * 201, "value"),
        ("a", "command_prefix", "git clean, git reset", "value"),
        ("a", "command_prefix", '"git push"', "value"),
        ("a", "command_prefix", "git push *", "value"),
        ("a", "command_prefix", "--force", "value"),
        ("$", "only_keys", "a", "value"),
        ("$", "only_keys", [1], "value"),
    ],
)
def test_a_condition_that_could_never_hold_is_refused_at_its_field(path, op, value, field):
    with pytest.raises(Invalid) as refused:
        check_condition({"path": path, "op": op, "value": value}, "when[0]")
    assert refused.value.field == f"when[0].{field}"


@pytest.mark.parametrize(
    ("op", "value"),
    [("glob", ["Smith, *"]), ("command_prefix", "cut -d ','"), ("path_under", "app/[id]"), ("eq", "a, b ")],
)
def test_a_value_that_is_plainly_meant_literally_is_taken(op, value):
    assert check_condition({"path": "a", "op": op, "value": value}, "when[0]") is None


@pytest.mark.parametrize(
    ("first", "second", "can_hold"),
    [
        (("eq", "eu"), ("eq", "us"), False),
        (("in", ["eu", "us"]), ("glob", "u*"), True),
        (("gt", 100), ("lt", 0), False),
        (("lt", 5), ("gte", 5), False),
        (("lte", 5), ("gte", 5), True),
        (("path_under", "/srv/keys"), ("path_under", "/srv/secrets"), False),
        (("path_under", "/srv/keys"), ("path_under", "/srv"), True),
        (("command_prefix", "git clean"), ("command_prefix", "git reset"), False),
        (("command_prefix", "rm -r"), ("command_prefix", "rm -f"), True),
    ],
)
def test_conditions_that_exclude_each_other_are_refused(first, second, can_hold):
    when = [{"path": "a", "op": op, "value": value} for op, value in (first, second)]
    check_together([when[0], when[1] | {"path": "b"}])
    if can_hold:
        check_together(when)
    else:
        with pytest.raises(Invalid, match=r"when\[1\].value: cannot hold together"):
            check_together(when)


@many_examples
@given(st.lists(st.sampled_from(["..", ".", "", "data", "data-old", "etc"]), max_size=8))
def test_a_path_is_under_a_folder_only_if_it_resolves_there(steps):
    path = "/data/" + "/".join(steps)
    assert judge("path_under", "/data", path) is (posixpath.normpath(path) + "/").startswith("/data/")


@many_examples
@given(st.lists(st.text(st.characters(min_codepoint=32, max_codepoint=126, exclude_characters="$"))))
def test_properly_quoted_arguments_never_hide_the_prefix(words):
    assert judge("command_prefix", "git log", shlex.join(["git", "log", *words])) is True


@pytest.mark.parametrize(
    ("op", "value", "doubtful", "other"),
    [
        ("eq", "prod", "Prod", "product"),
        ("in", ["eu west", 5], " eu  west ", "eu east"),
        ("glob", ".env", "/app/.env", "/app/my.env"),
        ("glob", "**/*.env", "a.env", "a.txt"),
        ("glob", "*/keys/*", "keys/a", "monkeys/a"),
        ("glob", "keys/*.pem", "/srv/keys/a.pem", "/srv/a.pem"),
    ],
)
def test_a_restriction_asks_about_another_case_or_depth(op, value, doubtful, other):
    condition = {"path": "x", "op": op, "value": value}
    assert holds(condition, {"x": doubtful}, restricts=True) is None
    assert holds(condition, {"x": doubtful}) is False
    assert judge(op, value, other) is False
