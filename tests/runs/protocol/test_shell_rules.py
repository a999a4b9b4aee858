"""Allow rules approve only what they say, and restrictions are not slipped past."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runs.protocol.rules import Call, Terms, decide
from tests.support.shell import watch_parser

WORDS = "git push -f sudo sed -n cat /a /a/b A=1 x tar - -- '' * $X ; -= ="


def rule(effect, op, value):
    return Terms(effect, when=[{"path": "x", "op": op, "value": value}])


def effect(text, *rules):
    return decide(rules, Call("shell", {"x": text}, "coder")).effect


def past_deny(op, value, text):
    return effect(text, Terms("allow"), rule("deny", op, value))


@pytest.mark.parametrize(
    ("prefix", "command", "expected"),
    [
        ("git push --force", "git push origin main --force", "deny"),
        ("git push --force", "git push -f", "deny"),
        ("git push --force", "git push -uf origin main", "deny"),
        ("git push -f", "git push origin --force", "deny"),
        ("git push --force", "git push --forc", "ask"),
        ("git push --force", "git push --force-with-lease=main", "ask"),
        ("git push --force", "git push origin +main", "ask"),
        ("git push --force", "git push -o -- -f", "ask"),
        ("git push --force", "git --no-pager -C repo push -f", "ask"),
        ("git push --force", "git push $FLAGS", "ask"),
        ("git push --force", "git push --{force,tags}", "ask"),
        ("git push --force", "git -c alias.p='push -f' p", "ask"),
        ("git push --force", "timeout 5 sh -c 'g\\it push -f'", "ask"),
        ("git push --force", "git push -u origin main", "allow"),
        ("git push --force", "git fetch --force", "allow"),
        ("git push --force", "git commit -m 'push --force'", "allow"),
        ("git push origin main", "git push origin HEAD:refs/heads/main", "ask"),
        ("git push origin main", "git push origin topic", "allow"),
        ("git reset --hard", "git reset HEAD~1 --hard", "deny"),
        ("git reset --hard", "git reset -q HEAD~1", "allow"),
        ("git branch -D", "git branch --delete --force topic", "ask"),
        ("git", "git -c core.pager=x log", "deny"),
        ("rm -rf", "rm -fr x", "deny"),
        ("rm -rf", "rm x -R --force", "deny"),
        ("rm -rf", "rm --rec --for x", "ask"),
        ("rm -rf", "rm -f x", "allow"),
        ("rm -rf /", "rm -rf /tmp/x //", "ask"),
        ("rm -rf /", "rm -rf /*", "ask"),
        ("rm -rf /", "rm -rf /tmp/x", "allow"),
        ("rm", "find . -exec rm {} +", "ask"),
        ("rm", "uv run rm x", "ask"),
        ("rm", "RM x", "ask"),
        ("curl -X DELETE", "curl url --request=DELETE", "ask"),
        ("curl -XDELETE", "curl url -X DELETE", "ask"),
        ("curl -X DELETE", "curl -X GET url", "allow"),
        ("terraform apply -auto-approve", "terraform apply plan --auto-approve=true", "ask"),
        ("deploy --production", "deploy -P", "ask"),
        ("deploy -p", "deploy --live", "ask"),
        ("deploy --production", "deploy --staging", "allow"),
    ],
)
def test_no_spelling_slips_past_a_denied_prefix(prefix, command, expected):
    assert past_deny("command_prefix", prefix, command) == expected


@given(
    st.sampled_from(["-r", "-R", "--recursive", "--rec", "-vr", "'-r'", r"-\r"]),
    st.sampled_from(["-f", "--force", "--f", "-fv", '"-"f']),
    st.lists(st.sampled_from(["-v", "--verbose", "other", "'a b'"]), max_size=3),
    st.sampled_from(["rm", "/bin/rm", "sudo -u me rm", "A=1 rm", "env rm", "r''m", "nice -n 5 rm"]),
    st.sampled_from([("command_prefix", "rm -rf /srv"), ("glob", "rm -rf /srv*")]),
    st.data(),
)
def test_a_denied_command_is_not_allowed_in_any_order_or_spelling(
    recursive, force, more, start, denied, data
):
    words = data.draw(st.permutations([recursive, force, "/srv", *more]))
    assert past_deny(*denied, " ".join([start, *words])) != "allow"


@pytest.mark.parametrize(
    ("prefix", "command"),
    [
        ("git", "git -c core.pager=x log"),
        ("git", "git --exec-path=. status"),
        ("git", "git config core.pager x"),
        ("git", "git my-alias"),
        ("git", "git submodule foreach x"),
        ("git", "git $X"),
        ("git", "GIT_PAGER=x git log"),
        ("git fetch", "git fetch --upload-p=x ."),
        ("git rebase", "git rebase -ix x main"),
        ("git log", "git log --output=.git/config"),
        ("find", "find . -exec x {} +"),
        ("find .", r"find . -ex\ec x {} +"),
        ("find", "find . -{exec,print} x {} +"),
        ("find", "find *"),
        ("rg", "rg --pre=x a"),
        ("tar", "tar xf a.tar --to-c=x"),
        ("tar", "tar xIf x a.tar"),
        ("sed", "sed -n '1e x' f"),
        ("sed -n", "sed -n -e p -e 's/a/b/e' f"),
        ("sed", "sed 's/[/]/g;a/e' f"),
        ("sed -n 1p", "sed -n 1p --expression='e x' f"),
        ("awk", "awk 'BEGIN { system(\"x\") }'"),
        ("python3", "python3 -Bc x"),
        ("python -m pytest", "python -m pytest -p x"),
        ("make test", "make test SHELL=x"),
        ("env", "env x"),
        ("timeout 60", "timeout 60 x"),
        ("sudo -u me", "sudo -u me x"),
        ("sudo git", "sudo git -c core.pager=x log"),
        ("uv run", "uv run x"),
        ("docker", "docker exec box x"),
        ("ssh host uptime", "ssh host uptime '; x'"),
    ],
)
def test_other_code_does_not_ride_on_an_allow(prefix, command):
    assert effect(command, rule("allow", "command_prefix", prefix)) == ""
    assert effect(command, rule("allow", "glob", f"{prefix} *")) == ""
    assert effect(command, rule("allow", "eq", command)) == "allow"


@pytest.mark.parametrize(
    ("prefix", "command"),
    [
        ("git", "git --no-pager log --oneline -c"),
        ("git", "git commit -m 'a; b'"),
        ("git add", "git add *"),
        ("git -C /srv/app", "git -C /srv/app status"),
        ("git config", "git config user.name"),
        ("find", "find . -name '*.py' -executable"),
        ("sed", "sed -n -e '10,20p' -e '/def /{s/a/b/g;p}' f"),
        ("python", "python manage.py check"),
        ("python -m pytest", "python -m pytest -m slow -c setup.cfg"),
        ("timeout 60 pytest", "timeout 60 pytest -x"),
        ("uv run --frozen pytest", "uv run --frozen pytest -x"),
        ("sudo systemctl status", "sudo systemctl status nginx"),
        ("CI=1 npm test", "CI=1 npm test unit"),
        ("ls", "ls ~ $HOME *.py"),
    ],
)
def test_ordinary_commands_stay_allowed(prefix, command):
    assert effect(command, rule("allow", "command_prefix", prefix)) == "allow"
    assert effect(command, rule("allow", "glob", f"{prefix} *")) == "allow"


@pytest.mark.parametrize(
    ("op", "value", "allowed", "refused"),
    [
        ("glob", "cat /data/*", "cat /data/a/b.txt", "cat /data/a /etc/shadow"),
        ("glob", "cat /data/*", r"cat /data/a\ b", "cat /data/{a,../etc/shadow}"),
        ("glob", "cat /data/*", "cat /data/*.txt", "cat /data/.?/etc/shadow"),
        ("glob", "cat /data/*", "cat /data/.a", "cat /data/.''./etc/shadow"),
        ("glob", "rm build-*", "rm build-1", "rm build-$IFS/etc"),
        ("glob", "rm build-*", "rm build-1/a", "rm build-1/../../a"),
        ("glob", "grep * /data/*", "grep 'a b' /data/a", "grep a /etc/shadow /data/a"),
        ("glob", "/data/*", "/data/a", "/data/a /etc/shadow"),
        ("glob", "*@shop.example", "a@shop.example", "a@other.example,b@shop.example"),
        ("glob", "https://*.shop.example/*", "https://a.shop.example/b", "https://a.example/.shop.example/"),
        ("glob", "*@a.example", "a#1@a.example", "a@a.example #,b@b.example,c@a.example"),
        ("glob", "Re: *", "Re: it's late (again)", "Fwd: Re: a"),
        ("glob", "A-*", "A-1", "a-1"),
        ("path_under", "/data", "/data/My Files/a", "/data/a /etc/shadow"),
    ],
)
def test_an_allowed_pattern_takes_nothing_else_along(op, value, allowed, refused):
    assert [effect(text, rule("allow", op, value)) for text in (allowed, refused)] == ["allow", ""]


@pytest.mark.parametrize(
    ("op", "value", "text", "expected"),
    [
        ("glob", "cat /etc/*", "cat /etc/a /data/b", "deny"),
        ("glob", "cat /etc/*", "cat /data/b /etc/a", "ask"),
        ("glob", "cat /etc/*", "cat /data/b", "allow"),
        ("glob", "git push --force*", "git push origin -f", "ask"),
        ("glob", "git push --force*", "git push origin", "allow"),
        ("glob", "DROP TABLE *", "drop  table orders", "ask"),
        ("glob", "DROP TABLE *", "SELECT count(*) FROM orders", "allow"),
        ("glob", "*.env", "prod.ENV ", "ask"),
        ("glob", "/etc/*", "//etc/passwd", "ask"),
        ("glob", "*@rival.example", "a@rival.example, b@shop.example", "ask"),
        ("path_under", "/srv/keys", "/srv/Keys/a", "ask"),
        ("path_under", "/srv/keys", "/srv/k*/a", "ask"),
        ("path_under", "/srv/keys", "/tmp/a /srv/keys/a", "ask"),
        ("path_under", "/srv/keys", "/srv/docs/[id].md", "allow"),
    ],
)
def test_another_spelling_of_a_denied_text_asks(op, value, text, expected):
    assert past_deny(op, value, text) == expected


@given(
    st.sampled_from(["command_prefix", "glob", "path_under"]),
    st.sampled_from(
        ["git", "git push -f", "sudo sed -n", "cat /a/*", "/a", "A=1 x", "tar", "-", "'", "a ''"]
    ),
    st.lists(st.sampled_from(WORDS.split())),
)
def test_what_a_condition_allows_it_would_also_deny(op, value, words):
    text = " ".join(words)
    allowed, denied = (effect(text, rule(each, op, value)) for each in ("allow", "deny"))
    assert allowed != "allow" or denied == "deny"


def test_a_command_is_parsed_once_for_any_number_of_rules(monkeypatch):
    parsed = []
    watch_parser(monkeypatch, parsed.append)
    rules = [rule(each, "command_prefix", f"git task-{n}") for n in range(300) for each in ("allow", "deny")]
    command = "git task-7 'once; only' " + "word " * 2_000
    assert (effect(command, *rules), parsed.count(command)) == ("deny", 1)
