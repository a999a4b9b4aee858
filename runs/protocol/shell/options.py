"""A program's options and operands, and the other ways in which each could be written."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

from runs.protocol.shell.words import Word

# The spellings of options that rules often name, with commas between options. An option that is missing here
# could have any other name, so a restriction on it asks whenever a command has a name that might be one.
_SPELLINGS = {
    "chmod": "-R --recursive",
    "chown": "-R --recursive",
    "cp": "-r -R --recursive, -f --force",
    "curl": "-k --insecure, -X --request, -d --data, -T --upload-file, -o --output, -F --form",
    "docker": "--privileged, -f --force, -v --volume --volumes, -a --all",
    "git branch": "-d --delete, -D, -f --force, -m --move, -M",
    "git checkout": "-f --force, -b, -B",
    "git clean": "-f --force, -d, -x, -X, -n --dry-run",
    "git commit": "-n --no-verify, --amend, -a --all, -m --message",
    "git push": "-f --force, --force-with-lease, -d --delete, --mirror, --tags, --all, --prune, --no-verify",
    "git rebase": "-i --interactive",
    "git reset": "--hard, --soft, --mixed",
    "git tag": "-d --delete, -f --force",
    "kubectl": "-n --namespace, -A --all-namespaces, --all, --force, -f --filename, --context",
    "mv": "-f --force",
    "npm": "-g --global, -f --force",
    "rm": "-r -R --recursive, -f --force, --no-preserve-root",
    "rsync": "--delete",
    "sed": "-i --in-place",
    "terraform": "-auto-approve, -destroy",
}
# Words that have the effect of an option without being a name of it.
_SAME_EFFECT = {
    ("git push", "--force"): r"\+.*|--m.*|--force.*",
    ("git push", "--force-with-lease"): r"\+.*|--m.*|-\w*f\w*",
    ("git push", "--delete"): r"\+?:.+|--m.*|--pru.*",
    ("git branch", "--delete"): r"-\w*D\w*",
    ("git branch", "--force"): r"-\w*[DMC]\w*",
    ("git branch", "-D"): r"-\w*[df]\w*|--[df].*",
    ("git branch", "-M"): r"-\w*[mf]\w*|--[mf].*",
    ("cp", "--recursive"): r"-\w*a\w*|--ar.*",
}
_KNOWN = {program: [names.split() for names in text.split(", ")] for program, text in _SPELLINGS.items()}


def is_option(text: str) -> bool:
    return text.startswith("-") and text not in ("-", "--")


class Texts:
    """Many texts that many globs are tried on. Most are ruled out by one search for their plain text."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts = set(texts)
        self.joined = " ".join(self.texts)

    def has_match(self, pattern: str) -> bool:
        if not all(piece in self.joined for piece in re.split(r"[*?]|\[.*\]", pattern)):
            return False
        return any(fnmatchcase(text, pattern) for text in self.texts)


class Arguments:
    """The words after a program's name, indexed once for all the rules that look at them.

    Nothing here knows which options take a value. So a value counts as an operand too, and so that `--`
    cannot be passed off as one, the words after it count as possible options.
    """

    def __init__(self, words: Sequence[Word]) -> None:
        self.words = words
        self.operands = [word.text for word in words if not is_option(word.text) and word.text != "--"]
        self.options = list(dict.fromkeys(word.text for word in words if is_option(word.text)))
        self.long_names = {text.partition("=")[0] for text in self.options if text.startswith("--")}
        self.letters = {letter for text in self.options if text[1] != "-" for letter in text[1:]}
        self.may_gain_option = any(word.may_become_option for word in words)

    @cached_property
    def leading_operands(self) -> list[Word]:
        """Those that may be the subcommand: up to the first that cannot be an option's value."""
        found, may_be_value = [], False
        for word in self.words:
            if not word.text.startswith(("-", "+")):
                found.append(word)
                if not may_be_value:
                    break
            may_be_value = word.text.startswith("-") and "=" not in word.text
        return found

    def has_option(self, name: str, program: str) -> bool:
        """Whether it is surely there, by this name or a known other one. `-rf` is `-r` and `-f`."""
        if name in self._sure_options:
            return True
        if _is_cluster(name):
            return all(self.has_option(f"-{letter}", program) for letter in name[1:])
        return any(other in self._sure_options for other in _spellings(name, program) or ())

    def may_have_option(self, name: str, program: str) -> bool:
        """Whether any word could be it: joined, shortened, with a value, or by another name."""
        if self.may_gain_option:
            return True
        name, _, value = name.partition("=")
        if value and not self.may_have_operand(value):
            return False
        known = _spellings(name, program)
        if known is None and name[1:2] != "-" and len(name) > 2:
            # Several letters, one letter with its value, or a long name with one dash.
            first, *others = (self.may_have_option(f"-{letter}", program) for letter in name[1:])
            return (first and (all(others) or self.may_have_operand(name[2:]))) or self._has_long(name)
        if any(self._is_spelt(spelling) for spelling in known or [name]):
            return True
        if known is not None:
            patterns = filter(None, (_SAME_EFFECT.get((program, spelling)) for spelling in known))
            return any(re.fullmatch(pattern, word.text) for pattern in patterns for word in self.words)
        names = {f"-{letter}" for letter in self.letters} if name.startswith("--") else self.long_names
        return any(_spellings(other, program) is None for other in names)

    def may_have_operand(self, text: str) -> bool:
        """Whether any word could name the same thing, as `//etc/`, `HEAD:main` and `-XDELETE` do."""
        name = _last_step(text)
        if self._may_gain_operand or name in self._operand_names:
            return True
        return any(option.casefold().endswith(name) for option in self.options if name)

    def may_match(self, pattern: str) -> bool:
        """`may_have_operand`, for a glob."""
        return self._may_gain_operand or self._spellings.has_match(pattern.casefold())

    @cached_property
    def _spellings(self) -> Texts:
        texts = {word.text.casefold() for word in self.words}
        return Texts(texts | set(map(normalize_path, texts)))

    @cached_property
    def _sure_options(self) -> set[str]:
        texts = [word.text for word in self.words]
        options = {text for text in texts[: texts.index("--") if "--" in texts else None] if is_option(text)}
        return options | {f"-{letter}" for text in options if _is_cluster(text) for letter in text[1:]}

    @cached_property
    def _may_gain_operand(self) -> bool:
        return not all(word.is_literal for word in self.words)

    @cached_property
    def _operand_names(self) -> set[str]:
        texts = {word.text for word in self.words}
        return {_last_step(piece) for text in texts for piece in {text, *re.split("[=:,+]", text)} if piece}

    def _is_spelt(self, name: str) -> bool:
        return name[1] in self.letters if len(name) == 2 else self._has_long(name)

    def _has_long(self, name: str) -> bool:
        wanted = name.lstrip("-")
        given = self.long_names if name.startswith("--") else self.options
        names = (each.partition("=")[0].lstrip("-") for each in given)
        return any(each and (wanted.startswith(each) or each.startswith(f"{wanted}-")) for each in names)


def normalize_path(path: str) -> str:
    return posixpath.normpath(re.sub("^/+", "/", path))


def _last_step(text: str) -> str:
    return posixpath.basename(normalize_path(text)).casefold()


def _is_cluster(text: str) -> bool:
    return bool(re.fullmatch("-[A-Za-z]{2,4}", text))


def _spellings(name: str, program: str) -> list[str] | None:
    """`program` is with its subcommand, if it has one."""
    known = _KNOWN.get(program) or _KNOWN.get(program.partition(" ")[0], [])
    return next((names for names in known if name in names), None)
