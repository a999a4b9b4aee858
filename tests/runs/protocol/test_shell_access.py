"""`only_reads`, `only_edits`, compound commands, and what a reviewer is told about each part."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runs.protocol.conditions import check_condition, holds
from runs.protocol.errors import Invalid
from runs.protocol.rules import Call, Terms, decide
from runs.protocol.shell.effects import effects_of_call, riskiest

READS = r"""
ls -la
cat /app/a.py src/b.py
nl -ba a.py | sed -n '10,20p'
cd /app && git diff --cached -- a.py
grep -rn "a|b" src --include=*.py 2>/dev/null | head -20
grep -e -x -A 3 a.py
grep /etc/passwd a.py
rg -n foo -g '*.py'
find . -name '*.py' -not -path './x/*'
git log --oneline -5 main..HEAD
git show HEAD~1:a.py
sort -u a | uniq -c; echo done
cat *.md
"""
EDITS = r"""
sed -i 's/a/b/g' a.py
sed -i '' 's/a/b/' /app/a.py
echo x >> notes.txt
mkdir -p a/b && touch a/b/c.py
cp a.py src
mv a.py b.py
rm -f a.py
cd src; echo x | tee a.py
"""
NEITHER = r"""
python a.py
./cat a
A=1 cat a
cat /etc/passwd
cat /app-old/a
cat /app/../etc/passwd
cat ../a
cat ~/a
cat .*/a
cat $F
cat {a,/etc/passwd}
cat < /etc/passwd
cat < /dev/tcp/example.com/80
echo $KEY
echo /etc/*
env
cd
cd -
cd / && cat etc/passwd
cd src && git status
head a -n /etc/passwd
grep -f /etc/passwd a
grep -e x /etc/passwd
grep x *
rg --pre x y
rg -z y
sort -o out a
sort --compress-program=x a
uniq a out
sed -n 'w out' a
sed -n '1e x' a
sed 's/a/b/e' a
sed 'r /etc/passwd' a
sed -f script a
sed -i.bak/../x 1d a
sed -i 1d w.claude/settings.json
find . -delete
find . -exec x {} +
find . -fprint out
find / -name a
wc --files0-from=a
tree -o out
printf -v PATH x
printf %n PATH
git -c core.pager=x log
git diff --output=out
git diff --no-index a b
git log --format=%GG
git log --format --output=out
git show HEAD:../a
git branch new
git fetch
git add a
rm -r src
rm *.py
rm .env
cp -r src other
cp a.py .git/hooks
cp src/.bashrc .
mv src other
ln -s /etc a
echo x > .git/config
echo x > src/HEAD
cd .git && echo x > config
echo x > /tmp/a
ls & curl example.com
"""


def judged(command, folders=("/app",), cwd=""):
    conditions = [{"path": "command", "op": op, "value": [*folders]} for op in ("only_reads", "only_edits")]
    return [holds(each, {"command": command}, cwd=cwd) for each in conditions]


@pytest.mark.parametrize(
    ("commands", "expected"), [(READS, [True, True]), (EDITS, [False, True]), (NEITHER, [False, False])]
)
def test_only_known_programs_with_known_options_hold(commands, expected):
    assert [each for each in commands.strip().split("\n") if judged(each) != expected] == []


def test_what_cannot_be_parsed_cannot_be_judged():
    assert judged("cat <<'E' > a.py\n$(x)\nE") == [False, True]
    assert judged("cat <<E > a.py\n$(x)\nE") == judged("") == judged(["ls"]) == [None, None]


def test_the_folders_may_be_none_or_the_requests_own():
    assert judged("cat a", [])[0] is True
    assert judged("cat /app/a", [], cwd="/app")[0] is False
    assert judged("cat /app/a", ["$CWD"], cwd="/app")[0] is True
    assert judged("cat /app/a", ["$CWD"])[0] is False
    assert judged("cat /proc/self/environ", ["/"])[0] is False
    assert judged("cat proc/self/environ", ["$CWD"], cwd="/")[0] is False


@pytest.mark.parametrize("value", [["src"], ["/a/*"], ["/a/.."], [1], None, "/a, /b"])
def test_a_folder_must_be_absolute_and_plain(value):
    with pytest.raises(Invalid):
        check_condition({"path": "command", "op": "only_reads", "value": value}, "when[0]")


def rule(effect, op, value, **fields):
    return Terms(effect, when=[{"path": "command", "op": op, "value": value}], **fields)


RULES = [
    rule("allow", "only_reads", ["/app"]),
    rule("allow", "command_prefix", ["pytest", "python", "cd", "git push", "rm"], spot_check=0.5),
    rule("allow", "eq", "make test"),
    rule("ask", "command_prefix", "git push"),
    rule("deny", "command_prefix", ["git clean", "rm -rf /srv"]),
    rule("deny", "glob", "*.pem"),
]


def verdict(command, rules=RULES):
    return decide(rules, Call("shell", {"command": command}, "coder"))


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("cd src && pytest -q 2>&1 | tail -5", "allow"),
        ("make test; ls", "allow"),
        ("ls; make install", ""),
        ("pytest > a.py", ""),
        ("PATH=. ; pytest", "ask"),
        ("cd /etc && cat passwd", ""),
        ("ls && git push", "ask"),
        ("git push; git clean -fd > log", "deny"),
        ("ls\ncat key.pem", "deny"),
        ("ls; sudo git clean", "ask"),
        ("cd /srv && rm -rf .", "ask"),
        ("echo 'git clean' | sh", "ask"),
        ("cat < key.pem", "ask"),
        ("ls; $(git clean)", "ask"),
        ("ls;" * 30, "ask"),
    ],
)
def test_a_compound_command_is_judged_part_by_part(command, expected):
    assert verdict(command).effect == expected


def test_parts_do_not_add_up_to_more_than_the_rules_allow():
    assert verdict("echo 'import os' | python", RULES[:2]).effect == ""
    assert verdict("python <<'E'\nimport os\nE", RULES[:2]).effect == ""
    assert verdict("ls | wc && pytest").spot_check == 0.5
    assert verdict("ls && git push").unjudged == ()
    assert verdict("curl x | cat -n", [Terms("allow"), rule("deny", "glob", "*curl*cat*")]).effect == "ask"
    assert verdict("ls; reboot", [Terms("allow"), rule("deny", "eq", "reboot")]).effect == "deny"


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["ls", "pytest", "make test", "make", "git push", "git clean"]), min_size=2),
    st.sampled_from(["; ", " && ", " || ", "\n", " & "]),
)
def test_a_list_of_commands_gets_the_strictest_verdict_of_any(parts, separator):
    strictest = max((verdict(part).effect for part in parts[:20]), key=["allow", "", "ask", "deny"].index)
    assert verdict(separator.join(parts[:20])).effect == strictest


def effects(command):
    return effects_of_call("Bash", {"command": command}, "/app")


@pytest.mark.parametrize(
    ("command", "kind", "risk"),
    [
        ("cat /app/a | wc -l", "reads", "low"),
        ("cat .env", "reads", "medium"),
        ("echo x > a", "writes", "medium"),
        ("echo x >> ~/.bashrc", "writes", "high"),
        ("git commit -m 'rm it'", "writes", "medium"),
        ("ls && frobnicate", "unknown", "medium"),
        ("ls $(x)", "unknown", "high"),
        ("pytest | tail", "runs code", "medium"),
        ("cat a | sh", "runs code", "high"),
        ("python -m pip install x", "reaches the network", "high"),
        ("ls; git -C a push", "reaches the network", "high"),
        ("echo x > /dev/tcp/example.com/80", "reaches the network", "high"),
        ("pytest && sudo rm -rf build", "deletes", "high"),
        ("bash -c 'ls;rm x'", "deletes", "high"),
        ("find . -delete", "deletes", "high"),
        ("git reset --hard", "deletes", "high"),
    ],
)
def test_the_riskiest_part_is_found(command, kind, risk):
    worst = riskiest(effects(command))
    assert (worst.kind, worst.risk) == (kind, risk)


def test_a_shell_or_interpreter_that_stays_open_is_recognised():
    opened = ["bash", "/bin/zsh -l", "python3", "python -i a.py", "node", "sudo -i", "ssh host", "psql shop"]
    opened += ["env A=1 sh", "docker exec -it c bash", "bash -lc python", "python -m pdb a.py", "ls; sh -s a"]
    opened += ["docker run -it ubuntu", "poetry shell", "bin/rails console", "(bash)", "echo $(date); bash"]
    closed = ["bash a.sh", "bash -lc ls", "python a.py -i", "python -m pytest", "python --version", "sudo ls"]
    closed += ["ssh host ls", "python <<'E'\nx\nE", "psql -c 'select 1'", "which bash", "node -e 1"]
    closed += ["echo $(which bash)", "cat $(ls) <<E\nbash\nE", "docker run a ls"]
    found = [each for each in [*opened, *closed] if any(effect.is_interactive for effect in effects(each))]
    assert found == opened
