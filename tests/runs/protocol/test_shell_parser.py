"""The parser, on its own and against real bash."""

import gzip
import json
import random
import shlex
import subprocess

import pytest

from runs.protocol import shell
from runs.protocol.conditions import holds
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


def allows(op, command, folder="/testbed"):
    return holds({"path": "command", "op": op, "value": [folder]}, {"command": command}) is True


def test_nearly_all_real_commands_are_parsed_and_most_need_no_question(corpus):
    with gzip.open(corpus / "commands" / "swe-bench.jsonl.gz") as lines:
        commands = [command for line in lines for command in json.loads(line)["commands"]]
    judged = [
        (bool(parse(each).parts), allows("only_reads", each), allows("only_edits", each)) for each in commands
    ]
    parsed, reads, edits = (sum(column) / len(commands) for column in zip(*judged, strict=True))
    assert parsed > 0.98
    assert reads >= 0.45
    assert edits >= 0.62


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


STARTS = [
    "cat",
    "ls",
    "grep x",
    "sed -n 1p",
    "sed -i 1d",
    "sort",
    "uniq",
    "find",
    "git log",
    "echo",
    "head -n 1",
]
STARTS += ["cd", "rm", "cp a.py", "mv a.py", "tee", "touch", "mkdir -p", "second", "A=1 cat"]
OPERANDS = [
    " a.py",
    " sub",
    " sub/b.py",
    " new.txt",
    " .",
    " *",
    " sub/*",
    " .*",
    " .hidden",
    " 'a.py'",
    " -",
]
OPERANDS += [
    " ..",
    " ../outside",
    " sub/../..",
    " ~",
    " $HOME",
    " {..,a}",
    " .\\.",
    " '.'.",
    " -o",
    " -r",
    " --",
]
OPERANDS += [" >new.txt", " >>a.py", " >.hidden", " >../outside", " <a.py", " 2>&1", " 2>/dev/null", " -exec"]
JOINS = ["; ", " && ", " || ", " | ", "\n", " & "]
HIDING = [
    " <<E\n`second`\nE\n",
    " <<E\n  $(second)\nE\n",
    " ${x:-`second`}",
    " a\\\n#b; second",
    "\n\\second",
]


def allowed_commands(seed, count):
    """Those that `only_edits` allows, among commands full of ways to do more. No path in them is absolute."""
    draw, found = random.Random(seed), {}
    pools = [OPERANDS] * 6 + [PIECES, HIDING]
    while len(found) < count:
        text = ""
        for number in range(draw.randint(1, 2)):
            added = (draw.choice(draw.choice(pools)) for _ in range(draw.randint(0, 3)))
            text += draw.choice(JOINS) * number + draw.choice(STARTS) + "".join(added)
        if allows("only_edits", text):
            found[text] = allows("only_reads", text)
    return found


@pytest.mark.slow
@pytest.mark.any_mode
def test_in_bash_an_allowed_command_runs_only_what_was_judged_and_stays_in_its_folder(tmp_path):
    """The programs are stubs, so only bash itself expands words and writes files."""
    commands, lines = allowed_commands(seed=2, count=400), []
    for number, text in enumerate(commands):
        work = tmp_path / str(number) / "work"
        (work / "sub").mkdir(parents=True)
        for name in ("a.py", "sub/b.py", ".hidden", "-o"):
            (work / name).write_text("old")
        lines.append(f"cd {shlex.quote(str(work))}; eval {shlex.quote(text)}")
    calls = changed_some = 0
    for number, ((text, only_reads), ran) in enumerate(
        zip(commands.items(), run_in_bash(lines, tmp_path), strict=True)
    ):
        judged = [part.words[0].text for part in parse(text).parts]
        for name, *words in ran:
            calls += 1
            assert name in judged and name != "second", text
            is_harmless = name in ("cat", "ls", "head")  # A file's name may become one of their options.
            # With bash's expansions done, the call must be as safe as it was judged to be.
            plain = [word for word in words if not (is_harmless and word == "-o")]
            assert allows("only_reads" if only_reads else "only_edits", shlex.join([name, *plain])), text
        folder = tmp_path / str(number)
        changed = [path for path in folder.rglob("*") if path.is_file() and path.read_text() != "old"]
        changed_some += bool(changed)
        assert not (only_reads and changed), text
        for path in changed:
            assert not any(name.startswith(".") for name in path.relative_to(folder / "work").parts), text
    assert calls > 250
    assert changed_some > 20
