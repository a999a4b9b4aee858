"""The parser, on its own and against real bash."""

import gzip
import json
import random
import subprocess

import pytest

from runs.protocol import shell
from runs.protocol.shell import Redirect, Word, parse
from tests.support.processes import program


def words_of(text):
    return [[word.text for word in part.words] for part in parse(text).parts]


def test_a_command_is_split_into_parts_with_their_own_words_and_redirects():
    first, second, third, last = parse(
        "A=1 ls > out 'a b' 2>&1 && cat <<'E' | wc -l\n$(x)\nE\npwd # ok"
    ).parts
    assert (first.assignments, first.words) == ((Word("A=1"),), (Word("ls"), Word("a b")))
    assert first.redirects == (Redirect(">", Word("out")), Redirect(">&", Word("1"), 2))
    assert (second.words, second.redirects) == ((Word("cat"),), (Redirect("<<", Word("E")),))
    assert [part.separator for part in (first, second, third, last)] == ["&&", "|", "\n", ""]
    assert words_of("a && b > f c") == [["a"], ["b", "c"]]


@pytest.mark.parametrize(
    ("source", "word"),
    [
        (r"-pr\int", Word("-print")),
        (r'''é'*'"\$a\n"''', Word(r"é*$a\n")),
        ("{}", Word("{}")),
        ("HEAD~1", Word("HEAD~1")),
        ("-{print,ls}", Word("-{print,ls}", expands=True)),
        ('"${HOME}"/a', Word("${HOME}/a", expands=True)),
        ("*.py", Word("*.py", has_wildcard=True)),
        ("~/a", Word("~/a", has_home=True)),
    ],
)
def test_a_word_says_what_bash_would_expand_in_it(source, word):
    assert parse(f"ls {source}").only_part.words[1] == word


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("cat <<E\n`second`\nE", "here-document"),
        ("cat <<E\n  $(second)\nE", "here-document"),
        ("cat <<'E'\nx\n E\nls\nE", "here-document"),
        ("echo ${x:-`second`}", "substitution"),
        ("echo a\\\n#b; second", "line break"),
        ("ls\n\\second", "words ends"),
        ("ls\rsecond", "control character"),
        ("ls \ud800", "control character"),
        ("ls $(second)", "command substitution"),
        ("(second)", "subshell"),
        ("export A=1", "declaration"),
        ("ls >& '$(second)'", "descriptor"),
        ("ls 'open", "syntax error"),
        pytest.param("a|" * 5_000 + "a", "pipe signs", id="long pipeline"),
        pytest.param("cat <<'E' " * 200, "too many here-documents", id="many here-documents"),
        pytest.param("a" * (shell.LONGEST_COMMAND + 1), "longer than 20,000", id="too long"),
    ],
)
def test_what_cannot_be_judged_has_no_parts_and_says_why(text, problem):
    command = parse(text)
    assert (command.parts, command.only_part) == ((), None)
    assert problem in command.problem


def test_nearly_all_real_commands_are_parsed(corpus):
    with gzip.open(corpus / "commands" / "swe-bench.jsonl.gz") as lines:
        commands = [command for line in lines for command in json.loads(line)["commands"]]
    assert sum(bool(parse(command).parts) for command in commands) > 0.98 * len(commands)


PIECES = [
    " ",
    " ",
    " ",
    " a",
    " -b",
    "c",
    "é",
    "1",
    " 2",
    "=",
    "A=1 ",
    "first",
    " second",
    "\t",
    "\n",
    "\nsecond",
]
PIECES += [
    "; second",
    " && second",
    " | second",
    "'x y'",
    '"x y"',
    "\\ ",
    "\\\n",
    '""',
    "$'",
    "$(",
    "${",
    "{a,b}",
]
PIECES += [*";&|()`'\"\\#$!{}[]<>-,*~", " >f", " 2>&1", " <<<", ">>", "`second`", "$(second)", "'$(second)'"]
PIECES += [" <<'E'\n", " <<-'E'\n", " <<E\n", "\nE\n", "\nE", "\n\tE\n", "\n E\n", "E", " <<'E'\nsecond\nE\n"]
# No program is on the PATH, so every command lands in the stub, which logs its words and succeeds.
HARNESS = r"""
command_not_found_handle() { local IFS=$'\x1f'; printf '%s\x1e' "$*" >> "$LOG"; }
while IFS= read -r -d '' text; do
    ( set +o pipefail; PATH=/nonexistent; eval "$text"; wait ) </dev/null >/dev/null 2>&1
    printf '\0' >> "$LOG"
done
"""


def generated_commands(seed, count):
    """Those that parse, and that redirect only to plain names in the working folder."""
    draw, found = random.Random(seed), {}
    while len(found) < count:
        text = "first " + "".join(draw.choices(PIECES, k=draw.randint(1, 7)))
        parts = parse(text).parts
        if parts and all(each.target.is_literal for part in parts for each in part.redirects):
            found[text] = parts
    return found


def run_in_bash(commands, folder):
    """For each command, the words of each program that it ran."""
    log, work = folder / "log", folder / "work"
    work.mkdir()
    subprocess.run(
        [program("bash"), "--norc", "-c", HARNESS],
        input="".join(f"{text}\0" for text in commands).encode(),
        cwd=work,
        env={"LOG": str(log), "HOME": str(work)},
        check=True,
    )
    records = log.read_bytes().decode().split("\0")[:-1]
    return [[call.split("\x1f") for call in record.split("\x1e")[:-1]] for record in records]


@pytest.mark.slow
@pytest.mark.any_mode
def test_bash_runs_the_parts_that_were_found_and_nothing_else(tmp_path):
    commands, compared = generated_commands(seed=1, count=600), 0
    for (text, parts), ran in zip(commands.items(), run_in_bash(commands, tmp_path), strict=True):
        found = [[word.text for word in part.words] for part in parts if part.words]
        assert len(ran) <= len(found), text
        if all(word.is_literal for part in parts for word in part.words):
            assert all(call in found for call in ran), text
            # A failed redirect or an `||` skips a part.
            if not any(part.redirects or part.separator == "||" for part in parts):
                assert sorted(ran) == sorted(found), text
                compared += 1
    assert compared > 200
