"""What is known about programs: which run another program, and which options make them do so."""

import posixpath
import re
from collections.abc import Sequence

from runs.protocol.shell.options import Arguments, is_option
from runs.protocol.shell.words import Word, rough_words


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = names("ash bash csh dash fish ksh powershell pwsh sh tcsh zsh")
INTERPRETERS = names("bun deno lua node perl php pypy python rscript ruby")
WITH_SUBCOMMANDS = names(
    "apt apt-get aws az brew cargo conda docker gcloud gh git go helm kubectl npm pip pnpm podman poetry "
    "systemctl terraform uv yarn"
)
# Programs that run the command which follows them, with the number of operands of their own before it.
WRAPPERS = dict.fromkeys(
    SHELLS
    | names(
        ". alias builtin bunx busybox caffeinate chronic command doas env eval exec fakeroot gdb ionice "
        "ltrace nice noglob nohup npx nsenter parallel pkexec pnpx proxychains screen script setsid source "
        "stdbuf strace sudo systemd-run time tmux trap unbuffer unshare uvx valgrind watch xargs xvfb-run"
    ),
    0,
) | dict.fromkeys(names("chroot chrt flock runuser sg ssh su taskset timeout"), 1)
# The same, for a program with its subcommand.
WRAPPERS |= dict.fromkeys(
    ("bundle exec", "conda run", "npm exec", "npm x", "pipenv run", "pipx run", "pnpm dlx", "pnpm exec"), 0
)
WRAPPERS |= dict.fromkeys(("poetry run", "uv run", "yarn dlx", "yarn exec"), 0)
WRAPPERS |= dict.fromkeys(("docker exec", "docker run", "kubectl exec", "podman exec", "podman run"), 1)
# Options of wrappers that take no value. After any other option, a word may be its value and not the program.
_WRAPPER_FLAGS = names("-0 -it -y --yes --rm --frozen --locked --no-sync --quiet --non-interactive")
_LONGEST_WRAPPING = 24  # Words. It bounds the search through wrappers of wrappers.

# Programs that take commands from their input when they are given none, besides shells and interpreters.
_CONSOLES = names("bpython gdb ghci ipython irb mongosh mysql pdb psql r redis-cli sqlite su")
_CONSOLES |= names("ed emacs ex nano screen script sftp telnet tmux vi vim")
_CONSOLE_SUBCOMMANDS = {f"{name} shell" for name in ("django-admin", "flask", "hatch", "pipenv", "poetry")}
_CONSOLE_SUBCOMMANDS |= {"docker attach", "rails c", "rails console", "rails dbconsole"}
_GIVES_CODE = {"node": "-e -p --eval --print --test", "perl": "-e -E", "php": "-r", "ruby": "-e"}
_GIVES_CODE |= {"mysql": "-e --execute", "psql": "-c --command -f --file -l", "python": "-c -m"}
# Built-in commands after which a later word or path may mean something else.
_CHANGES_SHELL = names(
    ". alias builtin cd chdir command declare enable eval exec export getopts hash let local mapfile popd "
    "pushd read readarray set setopt shopt source time trap typeset unalias unset"
)

_DOCKER = "exec run create --entrypoint"
# Options and operands that make a program run code which the caller chose, or store some to be run later.
_RUNS_CODE = {
    "ag": "--pager",
    "apt": "-o --option -c --config-file",
    "apt-get": "-o --option -c --config-file",
    "bat": "--pager",
    "bun": "-e --eval -p --print -r --preload x exec",
    "bundle": "exec",
    "cargo": "--config -Z",
    "conda": "run",
    "deno": "eval repl",
    "docker": _DOCKER,
    "fd": "-x -X --exec --exec-batch",
    "find": "-exec -execdir -ok -okdir",
    "gcc": "-wrapper -fplugin -specs",
    "gh": "alias extension",
    "go": "-exec -toolexec -vettool -ldflags",
    "helm": "--post-renderer plugin",
    "install": "--strip-program",
    "kubectl": "exec run debug --kubeconfig",
    "lua": "-e -l",
    "make": "-f --file --makefile -E --eval",
    "man": "-P --pager -H --html -C --config-file",
    "mysql": "--pager",
    "node": "-e --eval -p --print -r --require --import --loader --experimental-loader",
    "npm": "exec exe x explore --script-shell --node-options --git --editor --userconfig",
    "perl": "-e -E -M -m",
    "php": "-r -R -B -E -d",
    "pip": "--python --editor",
    "pipenv": "run",
    "pipx": "run",
    "pnpm": "exec dlx --script-shell",
    "podman": _DOCKER,
    "poetry": "run",
    "printf": "-v",  # bash evaluates an array's subscript in the variable's name.
    "pypy": "-c -m",
    "pytest": "-p --pdbcls",
    "python": "-c -m",
    "rg": "--pre --hostname-bin",
    "rscript": "-e",
    "rsync": "-e --rsh --rsync-path",
    "ruby": "-e -r",
    "scp": "-S -o -F -D",
    "sftp": "-S -o -F -D -b",
    "sort": "--compress-program",
    "split": "--filter",
    "ssh": "-o -F",
    "tar": "-I -F --use-compress-program --to-command --checkpoint-action --info-script --new-volume-script "
    "--rsh-command --rmt-command",
    "tcpdump": "-z",
    "test": "-v",
    "uv": "run",
    "vi": "-c --cmd -S -u",
    "vim": "-c --cmd -S -u",
    "wget": "-e --execute --use-askpass --config",
    "yarn": "exec dlx node",
    "zip": "-T --unzip-command",
}
_GIT_DIFF = "--ext-diff --textconv --output"  # `--output` can overwrite git's own settings.
_GIT_REMOTE = "--upload-pack --receive-pack --exec"
# The subcommands of git. Any other may be an alias or, like `config` and `difftool`, exists to name code.
_GIT_RUNS_CODE = dict.fromkeys(
    names(
        "add am apply blame branch cat-file check-ignore checkout cherry cherry-pick clean commit "
        "count-objects describe for-each-ref fsck gc ls-files ls-tree merge merge-base mv name-rev notes "
        "prune remote reset restore rev-parse revert rm show-branch show-ref sparse-checkout status switch "
        "symbolic-ref tag update-index update-ref version worktree"
    ),
    "",
)
_GIT_RUNS_CODE |= dict.fromkeys(
    names("diff diff-tree format-patch log range-diff reflog rev-list shortlog show stash"), _GIT_DIFF
)
_GIT_RUNS_CODE |= dict.fromkeys(names("fetch ls-remote pull push"), _GIT_REMOTE) | {
    "archive": f"{_GIT_REMOTE} -o --output",
    "bisect": "run visualize view",
    "clone": f"{_GIT_REMOTE} -u -c --config --template",
    "grep": "-O --open-files-in-pager --textconv",
    "init": "--template",
    "rebase": "-x --exec",
    "submodule": "foreach",
}
_GIT_PLAIN_OPTIONS = names("--no-pager -P --no-optional-locks --literal-pathspecs --version")
_GIT_OPTIONS_WITH_VALUE = names("-C -c --git-dir --work-tree --namespace --config-env")

_SED_REGEX = r"(?:\\.|\[\^?\]?(?:\[:\w+:\]|(?!{end})[^\[\]\n])*+\]|(?!{end})[^\\\[\n])*+"
_SED_ADDRESS = rf"(?:[0-9]+(?:~[0-9]+)?|\$|\+[0-9]+|/{_SED_REGEX.format(end='/')}/I?)"
# Scripts of commands that only print or change text: no `e`, `r` or `w`, as a command or as a flag.
PLAIN_SED = re.compile(
    rf"""(?:[\s;{{}}]*+(?:{_SED_ADDRESS}(?:,{_SED_ADDRESS})?)?[ ]*+!?[ ]*+
    (?: \{{ | [pPdDnNgGhHxqQl=](?=[\s;}}]|$) | [aic](?:\\[\s\S]|[^\\\n])*+
      | s(?P<end>[/|\#@,:!]){_SED_REGEX.format(end="(?P=end)")}(?P=end)
        (?:\\.|(?!(?P=end))[^\\\n])*+(?P=end)[gpiImM0-9]*+(?=[ ]*+(?:[;\n}}]|$))
    ))*[\s;}}]*+""",
    re.VERBOSE,
)
_AWK_CODE = re.compile(r"system|getline|(?<!\|)\|(?!\|)|@|\\\n")
_SHELL_SYNTAX = re.compile(r"[;&|<>`$()\n]")
_VERSION = re.compile(r"(?<=[a-z])[0-9][0-9.]*$")
_ALIASES = {"gawk": "awk", "mawk": "awk", "nawk": "awk", "gsed": "sed", "gtar": "tar", "gfind": "find"}
_ALIASES |= {"nodejs": "node", "fdfind": "fd", "gmake": "make", "gtimeout": "timeout", "nvim": "vim"}


def program_name(word: Word) -> str:
    """Without its folder, case or version: `/usr/bin/python3.12` is `python`."""
    name = _VERSION.sub("", posixpath.basename(word.text).casefold())
    return _ALIASES.get(name, name)


def wrapper_of(words: Sequence[Word]) -> str:
    """The key in `WRAPPERS` that the words start with, or nothing."""
    name = program_name(words[0])
    with_subcommand = f"{name} {words[1].text}" if len(words) > 1 else ""
    return next((key for key in (name, with_subcommand) if key in WRAPPERS), "")


def changes_shell(words: Sequence[Word]) -> bool:
    """Whether it may change the shell's folder, variables or names. A part without words sets a variable."""
    if not words or not words[0].is_literal:
        return True
    return words[0].text in _CHANGES_SHELL or (words[0].text == "printf" and runs_other_code(words))


def is_interactive(words: Sequence[Word]) -> bool:
    """Whether it may start a shell or an interpreter that runs whatever it is then sent."""
    if not words:
        return False
    name, texts = program_name(words[0]), [word.text for word in words[1:]]
    if texts in (["--version"], ["-V"], ["--help"]):
        return False
    if name in SHELLS | INTERPRETERS:
        return _interpreter_waits(name, words)
    if name in _CONSOLES:
        return not set(texts) & set(_GIVES_CODE.get(name, "").split())
    if texts and f"{name} {texts[0]}" in _CONSOLE_SUBCOMMANDS:
        return True
    if wrapper := wrapper_of(words):
        wrapped = words[len(wrapper.split()) :][:_LONGEST_WRAPPING]
        operands = [word for word in wrapped if not is_option(word.text)]
        if name in ("docker", "kubectl", "podman") and {"-it", "-ti", "--interactive"} & set(texts):
            return True
        if (
            name in ("chroot", "doas", "nsenter", "ssh", "sudo", "unshare")
            and len(operands) <= WRAPPERS[wrapper]
        ):
            return True
        starts = (
            at for at, word in enumerate(wrapped) if program_name(word) in SHELLS | INTERPRETERS | _CONSOLES
        )
        return (start := next(starts, None)) is not None and is_interactive(wrapped[start:])
    return "--pdb" in texts


def _interpreter_waits(name: str, words: Sequence[Word]) -> bool:
    gives_code = _GIVES_CODE.get(name, "-c").split()
    for position, word in enumerate(words[1:], 1):
        text, following = word.text, words[position + 1 :]
        letters = text[1:] if re.fullmatch("-[A-Za-z]+", text) else ""
        if text in ("-", "/dev/stdin", "--interactive", "repl") or not word.is_literal:
            return True
        if (name in SHELLS and "s" in letters) or (name not in ("perl", "ruby") and "i" in letters):
            return True
        if text in gives_code or f"-{letters[-1:]}" in gives_code:
            if name in SHELLS:
                return bool(following) and is_interactive(rough_words(following[0].text)[:_LONGEST_WRAPPING])
            return text == "-m" and any(
                each.text in ("asyncio", "code", "pdb", "--pdb") for each in following
            )
        if not is_option(text) and words[position - 1].text not in ("-o", "-O", "-W", "-X", "-r", "--rcfile"):
            return [each.text for each in following[:1]] in (["shell"], ["dbshell"])  # As for `manage.py`.
    return True


def runs_other_code(words: Sequence[Word], named: int = 1) -> bool:
    """Whether the words after the first `named`, which a rule spelt out, may choose code to run."""
    if len(words) <= named:
        return False
    name, added = program_name(words[0]), Arguments(words[named:])
    if wrapper := wrapper_of(words):
        return _wraps_other_code(words, named, wrapper)
    if name == "git":
        return _git_runs_code(words, named)
    if name == "sed":
        return _sed_runs_code(words, named)
    if name == "awk":
        hides_script = added.may_gain_option or _has_any("-f -E -i -l --file --exec --include --load", added)
        return hides_script or any(_AWK_CODE.search(word.text) for word in added.words)
    if name in INTERPRETERS and (start := _module_or_script(words[:named])):
        return runs_other_code(words[start:], named - start)
    if name == "make" and any("=" in operand for operand in added.operands):  # As in `make SHELL=…`.
        return True
    if name == "tar" and named == 1 and set(words[1].text) & set("IF") and not is_option(words[1].text):
        return True  # Its first word is options even without a dash.
    return _has_any(_RUNS_CODE.get(name, ""), added)


def _has_any(wanted: str, arguments: Arguments) -> bool:
    if not wanted:
        return False
    if arguments.may_gain_option:
        return True
    for name in wanted.split():
        if not is_option(name):
            found = name in arguments.operands
        elif len(name) == 2:
            found = name[1] in arguments.letters
        elif name.startswith("--"):
            found = any(name.startswith(given) for given in arguments.long_names)
        else:
            found = any(given.partition("=")[0] in (name, f"-{name}") for given in arguments.options)
        if found:
            return True
    return False


def _module_or_script(named: Sequence[Word]) -> int:
    """Where the rule names what an interpreter runs. The options after that are not the interpreter's."""
    for position, word in enumerate(named[1:], 1):
        before = named[position - 1].text
        if not word.text.startswith("-") and (before == "-m" or not is_option(before)):
            return position
    return 0


def _wraps_other_code(words: Sequence[Word], named: int, wrapper: str) -> bool:
    """The rule must name the wrapped program, which is then judged like any other."""
    if named > _LONGEST_WRAPPING:
        return True
    # Some wrappers join their arguments and give them to a shell.
    if any(word.expands or _SHELL_SYNTAX.search(word.text) for word in words[named:]):
        return True
    if wrapper in ("ssh", "su") and _has_any("-o -F -c -s --command --shell", Arguments(words[named:])):
        return True
    own_operands, may_be_value = WRAPPERS[wrapper], False
    for position in range(len(wrapper.split()), named):
        text = words[position].text
        if not text.startswith("-") and "=" not in text:
            if (may_be_value or not own_operands) and runs_other_code(words[position:], named - position):
                return True
            if not may_be_value and not own_operands:
                return False
            own_operands -= not may_be_value
        may_be_value = is_option(text) and "=" not in text and text not in _WRAPPER_FLAGS
    return True


def _git_runs_code(words: Sequence[Word], named: int) -> bool:
    position = 1
    while position < len(words) and is_option(text := words[position].text):
        # `-C` counts too: another repository has its own settings, which can name a pager or a hook.
        if position >= named and text not in _GIT_PLAIN_OPTIONS:
            return True
        if text == "-c" and position + 1 >= named:
            return True
        position += 2 if text in _GIT_OPTIONS_WITH_VALUE else 1
    if position >= len(words):
        return False
    subcommand, added = words[position].text, words[max(named, position + 1) :]
    if position >= named and subcommand not in _GIT_RUNS_CODE:
        return True
    if any(word.text.startswith("ext::") for word in added):  # A remote that is a command.
        return True
    return _has_any(_GIT_RUNS_CODE.get(subcommand, ""), Arguments(added))


def _sed_runs_code(words: Sequence[Word], named: int) -> bool:
    scripts, operands, is_script = [], [], False
    for position, word in enumerate(words[1:], 1):
        if position >= named and word.may_become_option:
            return True
        if is_script:
            scripts.append(position)
        elif not is_option(word.text):
            operands.append(position)
        elif not re.fullmatch(
            r"-[nErsuz]*(?:e|i\S*)?|--(?:quiet|silent|in-place|regexp-extended)", word.text
        ):
            return True
        is_script = not is_script and bool(re.fullmatch("-[nErsuz]*e", word.text))
    # On macOS, `-i` takes the next word as a suffix, usually an empty one.
    scripts = scripts or [position for position in operands if words[position].text not in ("", "--")][:1]
    added = [words[position] for position in scripts if position >= named]
    return not all(word.is_literal and PLAIN_SED.fullmatch(word.text) for word in added)
