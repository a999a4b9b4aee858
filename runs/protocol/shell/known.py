"""The programs and options that are known to do nothing but read or change the files that they name.

Everything here is a list of what is safe. A program or an option that is missing makes its part unknown.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from runs.protocol.shell import paths
from runs.protocol.shell.options import is_option
from runs.protocol.shell.parser import Part, Redirect
from runs.protocol.shell.programs import PLAIN_SED, names
from runs.protocol.shell.words import Word

HERE = Word(".")


@dataclass
class FileUse:
    """The paths that a part names, by what it does with them."""

    lists: list[Word] = field(default_factory=list)  # It shows their names or sizes, but not their text.
    reads: list[Word] = field(default_factory=list)
    searches: list[Word] = field(default_factory=list)  # It shows text from any file inside, even hidden.
    writes: list[Word] = field(default_factory=list)
    deletes: list[Word] = field(default_factory=list)

    @property
    def changes(self) -> list[Word]:
        return [*self.writes, *self.deletes]

    @property
    def named(self) -> list[Word]:
        return [*self.lists, *self.reads, *self.searches, *self.changes]


class _UnknownError(Exception):
    pass


@dataclass(frozen=True)
class _Syntax:
    """Letters without a value, letters with one, and long names. A name that ends in `=` takes a value."""

    flags: str = ""
    valued: str = ""
    long: str = ""


@dataclass
class _Given:
    options: list[tuple[str, str]] = field(default_factory=list)
    operands: list[Word] = field(default_factory=list)
    late_values: list[Word] = field(default_factory=list)  # On macOS, these are operands to most programs.

    def has(self, wanted: str) -> bool:
        return bool(self.values(wanted))

    def values(self, wanted: str) -> list[str]:
        return [value for name, value in self.options if name in wanted.split()]


_DIGITS = "0123456789"
_LISTERS = {
    "du": _Syntax("abchkmsx", "d", "max-depth= summarize human-readable"),
    "ls": _Syntax("1AFRSXacdfghiklmnoprstu", "", "all color color= group-directories-first recursive"),
    "stat": _Syntax("t", "c", "format="),
    "tree": _Syntax("CFadfhips", "ILP", "dirsfirst gitignore noreport"),
    "wc": _Syntax("Lclmw", "", "bytes chars lines words"),
}
_READERS = {
    "cat": _Syntax("AETbenstv", "", "number show-all"),
    "cmp": _Syntax("bls"),
    "comm": _Syntax("123"),
    "cut": _Syntax("s", "bcdf", "complement delimiter= fields="),
    "file": _Syntax("bi", "", "brief mime mime-type"),
    "head": _Syntax(f"qv{_DIGITS}", "cn", "bytes= lines="),
    "md5sum": _Syntax(),
    "nl": _Syntax("p", "binsvw"),
    "paste": _Syntax("s", "d"),
    "rev": _Syntax(),
    "sha256sum": _Syntax(),
    "sort": _Syntax("Vbdfghnrsu", "kt", "numeric-sort reverse unique"),
    "tac": _Syntax(),
    "tail": _Syntax(f"qv{_DIGITS}", "cn", "bytes= lines="),
}
_TEXT_ONLY = {"basename": _Syntax(), "dirname": _Syntax(), "false": _Syntax(), "true": _Syntax()}
_TEXT_ONLY |= {"pwd": _Syntax("LP"), "seq": _Syntax("w", "s"), "tr": _Syntax("cds")}
_WRITERS = {"mkdir": _Syntax("pv", "", "parents"), "tee": _Syntax("a", "", "append"), "touch": _Syntax("c")}
# No option of theirs does harm, so a wildcard may expand to one.
_TAKES_ANY_OPTION = ("cat", "head", "ls", "nl")

_SEARCH_OPTIONS = (
    "after-context= before-context= context= count files-with-matches files-without-match fixed-strings "
    "ignore-case invert-match line-number max-count= no-filename only-matching quiet regexp= with-filename "
    "word-regexp color="
)
_GREP = _Syntax(
    f"EFGHILPRZabchilnoqrsvwxz{_DIGITS}",
    "ABCem",
    f"{_SEARCH_OPTIONS} color exclude= exclude-dir= extended-regexp include= perl-regexp recursive",
)
_GREP_FILTER = re.compile(r"--(?:include|exclude)=\*\.\w+")
_RIPGREP = _Syntax(
    "FHINPSUchilnoqsuvwx",
    "ABCMTegmt",
    f"{_SEARCH_OPTIONS} column files glob= heading hidden max-columns= max-depth= multiline no-heading "
    "no-ignore smart-case sort= type= type-not=",
)

_GIT_DIFF = (
    "cached staged stat stat= numstat shortstat summary name-only name-status patch no-patch unified= check "
    "color color= no-color word-diff diff-filter= ignore-all-space no-ext-diff exit-code quiet"
)
_GIT_LOG = _Syntax(
    f"MUipsw{_DIGITS}",
    "GSn",
    f"{_GIT_DIFF} abbrev-commit after= all author= before= date= decorate first-parent follow format= graph "
    "grep= max-count= merges no-merges oneline pretty= reverse since= until=",
)
_GIT = {
    "blame": _Syntax("elsw", "L"),
    "branch": _Syntax("arv", "", "all list remotes show-current"),
    "diff": _Syntax(f"MRUbpuw{_DIGITS}", "", _GIT_DIFF),
    "grep": _Syntax("EFHILPchilnqvw", "ABCe", "cached count files-with-matches ignore-case line-number"),
    "log": _GIT_LOG,
    "ls-files": _Syntax("cdmosz", "", "cached deleted exclude-standard modified others"),
    "rev-parse": _Syntax("", "", "abbrev-ref is-inside-work-tree short show-toplevel verify"),
    "show": _GIT_LOG,
    "status": _Syntax("bsu", "", "branch ignored porcelain porcelain= short untracked-files="),
}
_FIND_FLAGS = names("! ( ) -a -and -depth -empty -executable -ls -not -o -or -print -print0 -prune -quit")
_FIND_TESTS = names("-iname -ipath -iregex -maxdepth -mindepth -mmin -mtime -name -path -regex -size -type")
# macOS takes the word after `-i` for a suffix, and so a file's name for the script, where `w` writes.
_PLAIN_SED_FILE = re.compile(r"(?!(?:.*[/\d])?[gpI]*w[./])[\w./@+-]+")


def file_use(part: Part) -> FileUse | None:
    """None unless the program, each option and each redirect are known."""
    if part.assignments or not part.words or not part.words[0].is_literal:
        return None
    try:
        use = _program_use(part.words[0].text, part.words[1:])
    except _UnknownError:
        return None
    for redirect in part.redirects:
        if redirect.target.expands or (redirect.target.has_home and not is_to_file(redirect)):
            return None
        if redirect.operator == "<" and is_to_file(redirect):
            use.reads.append(redirect.target)
        elif is_to_file(redirect):
            use.writes.append(redirect.target)
    return use


def is_to_file(redirect: Redirect) -> bool:
    return redirect.operator not in (">&", "<&", "<<", "<<-", "<<<") and redirect.target != Word("/dev/null")


def _program_use(name: str, words: Sequence[Word]) -> FileUse:
    _require(not any(word.expands for word in words))
    if name == "grep":  # Without quotes, such a filter can expand only to filters with the same ending.
        words = [Word(word.text) if _GREP_FILTER.fullmatch(word.text) else word for word in words]
    _require(name in _TAKES_ANY_OPTION or not any(word.may_become_option for word in words))
    if name in _LISTERS:
        return FileUse(lists=_files(words, _LISTERS[name]))
    if name in _READERS:
        return FileUse(reads=_files(words, _READERS[name]))
    if name in _WRITERS:
        return FileUse(writes=_files(words, _WRITERS[name]))
    if name in _TEXT_ONLY:
        _require(all(word.is_literal for word in _read(words, _TEXT_ONLY[name]).operands))
        return FileUse()
    _require(name in _OTHERS)
    return _OTHERS[name](words)


def _require(condition: object) -> None:
    if not condition:
        raise _UnknownError


def _read(words: Sequence[Word], syntax: _Syntax) -> _Given:
    given, rest, long = _Given(), iter(words), syntax.long.split()

    def next_value(name: str) -> str:
        word = next(rest, Word("", expands=True))
        # Should the program not take it for the value after all, it must not be an option.
        _require(word.is_literal and (name == "e" or not re.match(r"-\D", word.text)))
        if given.operands:
            given.late_values.append(word)
        return word.text

    for word in rest:
        if word.text == "--":
            given.operands += rest
        elif not is_option(word.text):
            given.operands.append(word)
        elif word.text.startswith("--"):
            name, equals, value = word.text[2:].partition("=")
            _require(word.is_literal)
            if name + equals not in long:
                _require(f"{name}=" in long)
                value = next_value(name)
            given.options.append((name, value))
        else:
            _require(word.is_literal)
            for position, letter in enumerate(word.text[1:], 2):
                if letter in syntax.valued:
                    given.options.append((letter, word.text[position:] or next_value(letter)))
                    break
                _require(letter in syntax.flags)
                given.options.append((letter, ""))
    return given


def _files(words: Sequence[Word], syntax: _Syntax) -> list[Word]:
    given = _read(words, syntax)
    return [*given.operands, *given.late_values]


def _searched(given: _Given) -> list[Word]:
    """The operands after the pattern."""
    if given.has("e regexp files"):
        return given.operands
    _require(given.operands and given.operands[0].is_literal)
    return given.operands[1:]


def _grep(words: Sequence[Word]) -> FileUse:
    given = _read(words, _GREP)
    files = _searched(given)
    if not given.has("r R recursive"):
        return FileUse(reads=files)
    # After an `--exclude`, grep also reads the files that no `--include` names.
    included = [] if given.has("exclude") else given.values("include")
    if included and all(map(paths.is_source, included)):
        return FileUse(reads=files)
    # Also with `-l` or `-c`: whether `^KEY=a` matches gives a secret away, a letter at a time.
    return FileUse(searches=files or [HERE])


def _ripgrep(words: Sequence[Word]) -> FileUse:
    given = _read(words, _RIPGREP)
    files = _searched(given)
    # It skips hidden and ignored files, unless a glob or a type selects them.
    globs = [glob for glob in given.values("g glob") if not glob.startswith("!")]
    selects_source = all(paths.is_source(glob.rpartition("/")[2]) for glob in globs)
    selects_source &= set(given.values("t type")) <= set(paths.SOURCE_TYPES)
    if given.has("files") or (selects_source and not given.has("u hidden no-ignore")):
        return FileUse(reads=files)
    return FileUse(searches=files or [HERE])


def _sed(words: Sequence[Word]) -> FileUse:
    rest, in_place = [*words], False
    for position, word in enumerate(words):
        if not is_option(word.text) or re.fullmatch(r"-\w*e.*", word.text):
            break
        if word.is_literal and re.fullmatch(r"-[Enr]*i(?:\.\w+)?|--in-place", word.text):
            has_empty_suffix = [*words[position + 1 : position + 2]] == [Word("")]  # As macOS wants it.
            del rest[position : position + 1 + has_empty_suffix]
            in_place = True
            break
    given = _read(rest, _Syntax("Enrsuz", "e", "quiet regexp-extended silent"))
    scripts, files = given.values("e"), given.operands
    if not scripts:
        _require(files and files[0].is_literal)
        scripts, files = [files[0].text], files[1:]
    _require(not given.late_values and all(map(PLAIN_SED.fullmatch, scripts)))
    if not in_place:
        return FileUse(reads=files)
    _require(all(_PLAIN_SED_FILE.fullmatch(file.text) for file in files))
    return FileUse(writes=files)


def _find(words: Sequence[Word]) -> FileUse:
    count = next((at for at, word in enumerate(words) if word.text[:1] in ("-", "!", "(")), len(words))
    expression = iter(words[count:])
    _require(all(word.is_literal for word in words[count:]))
    for word in expression:
        _require(word.text in _FIND_FLAGS or (word.text in _FIND_TESTS and next(expression, None)))
    return FileUse(lists=[*words[:count]])


def _git(words: Sequence[Word]) -> FileUse:
    if words and words[0] == Word("--no-pager"):
        words = words[1:]
    _require(words and words[0].is_literal and words[0].text in _GIT)
    subcommand = words[0].text
    given = _read(words[1:], _GIT[subcommand])
    # These placeholders run gpg. Some of git's long options take a value only after `=`.
    _require(not any(re.search(r"%\W?G|signature", value) for value in given.values("format pretty")))
    _require(not {word.text for word in words} & {"--format", "--pretty", "--unified", "--untracked-files"})
    _require(subcommand != "branch" or not given.operands)  # An operand would create a branch.
    operands = _searched(given) if subcommand == "grep" else given.operands
    # An operand is a revision, a path with git's own wildcards, or both as in `HEAD:path`.
    _require(not any(word.text.startswith(":") or word.has_home for word in operands))
    revisions = (re.sub(r"@\{[\w-]+\}", "", word.text) for word in operands)
    named = [paths.as_pattern(piece) for text in revisions for piece in text.split(":") if piece]
    if subcommand == "grep":
        return FileUse(searches=named or [HERE])
    return FileUse(lists=named) if subcommand in ("ls-files", "status") else FileUse(reads=named)


def _cd(words: Sequence[Word]) -> FileUse:
    _require(len(words) == 1 and words[0].is_literal and not words[0].text.startswith(("-", "+")))
    return FileUse(lists=[*words])


def _echo(words: Sequence[Word]) -> FileUse:
    _require(all(word.is_literal for word in words))
    return FileUse()


def _printf(words: Sequence[Word]) -> FileUse:
    # `-v` and `%n` set variables, and zsh evaluates the argument of `%d` as arithmetic.
    _require(words and not words[0].text.startswith("-") and re.fullmatch(r"(?:[^%]|%[%s])*", words[0].text))
    return _echo(words)


def _which(words: Sequence[Word]) -> FileUse:
    _require(all(re.fullmatch(r"\w[\w.+-]*", word.text) for word in words))
    return FileUse()


def _uniq(words: Sequence[Word]) -> FileUse:
    files = _files(words, _Syntax("cdiu"))
    _require(len(files) <= 1 and all(file.is_literal for file in files))  # It would write to a second.
    return FileUse(reads=files)


def _diff(words: Sequence[Word]) -> FileUse:
    """Given folders, it shows the files in them."""
    return FileUse(searches=_files(words, _Syntax("BNabiqruwy", "U", "brief recursive unified")))


def _rm(words: Sequence[Word]) -> FileUse:
    return FileUse(deletes=_files(words, _Syntax("fv", "", "force")))


def _cp(words: Sequence[Word]) -> FileUse:
    files = _files(words, _Syntax("fnpv"))
    _require(len(files) >= 2)
    *sources, target = files
    # The target may be a folder, in which each source keeps its name.
    kept = [Word(each.text.rpartition("/")[2], has_wildcard=each.has_wildcard) for each in sources]
    inside = [Word(f"{target.text}/{name.text}", has_wildcard=name.has_wildcard) for name in kept]
    _require(target.is_literal and target.text and all(paths.steps(name.text) for name in kept))
    return FileUse(reads=files, writes=inside)


def _mv(words: Sequence[Word]) -> FileUse:
    use = _cp(words)
    *sources, target = use.reads
    # Only its extension tells a file from a folder, which would move as a whole.
    _require(all(re.search(r"[^/]\.(?!d$)[A-Za-z]\w*$", source.text) for source in sources))
    return FileUse(reads=[target], writes=[*sources, *use.writes])


_OTHERS: dict[str, Callable[[Sequence[Word]], FileUse]] = {
    "cd": _cd,
    "cp": _cp,
    "diff": _diff,
    "echo": _echo,
    "egrep": _grep,
    "fgrep": _grep,
    "find": _find,
    "git": _git,
    "grep": _grep,
    "mv": _mv,
    "printf": _printf,
    "rg": _ripgrep,
    "rm": _rm,
    "sed": _sed,
    "uniq": _uniq,
    "which": _which,
}
