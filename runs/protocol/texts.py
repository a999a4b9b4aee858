"""Text arguments against a rule's glob or folder. Allow rules match strictly, and restrictions broadly.

Each answer is True, False, or None if it cannot be judged. Any text may turn out to be a shell command.
"""

import posixpath
import re
from fnmatch import fnmatchcase
from functools import lru_cache

from runs.protocol import shell
from runs.protocol.shell import Word, prefixes
from runs.protocol.shell.options import Texts, normalize_path
from runs.protocol.shell.words import rough_words

_PARENT_STEP = re.compile(r"(?:^|[/\\\s])\.\.(?:$|[/\\\s])|%(?:2e|2f|5c)", re.IGNORECASE)
_WILD_PARENT_STEP = re.compile(r"(?:^|/)\.[.]?[*?\[]")  # A shell may expand `.*` to `..`.
_WILDCARD = re.compile(r"[*?\[]")
# A home folder, a variable, a Windows path, a URL or its escapes: the tool decides where these lead.
_UNCLEAR_PATH = re.compile(r"^[~\s]|[$\\]|^[A-Za-z][\w+.-]*:|%(?:2e|2f|5c)", re.IGNORECASE)
_SECOND_PATH = re.compile(r"""[\s,:]['"]?(?:[/~]|\.\.)""")
_HOST = re.compile(r"://([^/?#\\]*)")


def glob_allows(text: str, pattern: str) -> bool | None:
    """A wildcard stays inside its word. Only a last `*` that stands alone takes further words."""
    if (match := _glob_matches(text, pattern)) is not True:
        return match
    if re.fullmatch(r"\*|\*[^\s*]+\*", pattern):  # "Anything" and "contains" do not claim to bound a word.
        return True
    if len(text) > shell.LONGEST_COMMAND:
        return None
    command, spelt = _as_words(text), _as_words(pattern)
    words, wanted = [*command.assignments, *command.words], [*spelt.assignments, *spelt.words]
    if wanted and wanted[-1] == Word("*", has_wildcard=True):
        wanted.pop()
        words = words[: len(wanted)]
    if len(words) != len(wanted) or not all(map(_word_fits, words, wanted)):
        return None
    named = next((at for at, word in enumerate(wanted) if word.has_wildcard), len(wanted))
    return None if named and command.runs_other_code(named) else True


def _as_words(text: str) -> prefixes.SimpleCommand:
    # What follows a `#` is a comment only if the text is a command.
    command = None if re.search(r"(?:^|\s)#", text) else prefixes.read_command(text)
    return command or prefixes.SimpleCommand(rough_words(text))


def _word_fits(word: Word, pattern: Word) -> bool:
    text = word.text
    if not pattern.has_wildcard:
        return text == pattern.text
    if not fnmatchcase(text, pattern.text) or (word.expands and not pattern.expands):
        return False
    if _PARENT_STEP.search(text) and not _PARENT_STEP.search(pattern.text):
        return False
    if word.has_wildcard and _WILD_PARENT_STEP.search(text):
        return False
    if "@" in pattern.text and any(text.count(sign) > pattern.text.count(sign) for sign in "@,"):
        return False  # Or `*@shop.example` would match a list of addresses that ends with one there.
    if host := re.search("://([^/]*)", pattern.text):
        found = _HOST.search(text)
        return found is not None and fnmatchcase(found[1], host[1])
    return True


def glob_restricts(text: str, pattern: str) -> bool | None:
    """Text that does not match is undecided (None) if another spelling of it would."""
    if (match := _glob_matches(text, pattern)) is not False:
        return match
    if len(text) > shell.LONGEST_COMMAND:
        return None
    (plain, listed), folded = _spellings(text), pattern.casefold()
    names_file_or_address = bool(set(pattern) & set("/.@"))
    if fnmatchcase(plain, folded):
        return None
    if names_file_or_address and any(map(listed.has_match, _at_any_depth(folded))):
        return None
    wanted = prefixes.read_prefix(pattern) if " " in pattern else None
    if wanted is None or not wanted.words or not wanted.words[0].is_literal:
        return False
    if (command := prefixes.read_command(text)) is None:
        return None if wanted.program in plain or "$" in text else False
    # Without a wildcard at its end, the pattern says that nothing follows.
    is_longer = len(command.words) > len(wanted.words) and "*" not in pattern
    is_plainly_other = is_longer and command.texts[: len(wanted.texts)] == wanted.texts
    return None if not is_plainly_other and prefixes.may_be(command, wanted) else False


def _at_any_depth(pattern: str) -> set[str]:
    """As in a .gitignore, `.env` may mean `/app/.env`, and `**/*.env` may mean `a.env`."""
    name = re.sub(r"^(?:\*+/)+", "", pattern)
    return {pattern} if name.startswith("/") or not name.strip("*") else {pattern, name, f"*/{name}"}


@lru_cache(maxsize=16)
def _spellings(text: str) -> tuple[str, Texts]:
    """The text without case, quotes and spare blanks, and the paths or addresses that it may list."""
    plain = " ".join(re.sub(r"""['"\\]""", "", text).casefold().split())
    return plain, Texts(normalize_path(each) for each in {plain, *re.split("[ ,]", plain)} if each)


def _glob_matches(text: str, pattern: str) -> bool | None:
    if shell.is_compound(text):
        return None
    if "/" in pattern and ".." in text and _PARENT_STEP.search(text) and not _PARENT_STEP.search(pattern):
        return None  # Or `/data/*` would match `/data/../etc`.
    return fnmatchcase(text, pattern)


def folder_allows(path: str, folder: str) -> bool | None:
    """The result is undecided (None) if it may be a list that only starts in the folder."""
    inside = _is_under(path, folder)
    return None if inside and _SECOND_PATH.search(path) else inside


def folder_restricts(path: str, folder: str) -> bool | None:
    """A path outside is undecided if it may be a list, or differs only in case, blanks or wildcards."""
    if (inside := _is_under(path, folder)) is not False:
        return inside
    steps, wanted = path_steps(path.casefold().rstrip()) or [], path_steps(folder.casefold()) or []
    alike = len(steps) >= len(wanted) and all(map(_may_be_same_step, steps, wanted))
    return None if alike or _SECOND_PATH.search(path) else False


def _may_be_same_step(step: str, wanted: str) -> bool:
    return step == wanted or bool(_WILDCARD.search(step)) or fnmatchcase(step, wanted)


def _is_under(path: str, folder: str) -> bool | None:
    steps, wanted = path_steps(path), path_steps(folder)
    if steps is None or wanted is None or path.startswith("/") != folder.startswith("/"):
        return None
    return steps[: len(wanted)] == wanted


def path_steps(path: str) -> list[str] | None:
    """The folders and the name in a plain POSIX path. None if it is not clear where the path leads."""
    if not path or _UNCLEAR_PATH.search(path) or shell.is_compound(path):
        return None
    steps = [step for step in posixpath.normpath(path).split("/") if step not in ("", ".")]
    return None if ".." in steps else steps
