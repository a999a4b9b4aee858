"""What a path's text says about where it leads, and about the kind of file that is there."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from runs.protocol.shell.words import Word

_SOURCE_SUFFIXES = (
    "c cc cjs cpp cs css cxx dart ex exs go h hpp hs html java js jsx kt lua md mjs php proto py pyi pyx rb "
    "rs rst scala scss svelte swift ts tsx vue zig"
)
_SUFFIX = f"(?:{'|'.join(_SOURCE_SUFFIXES.split())})"
_SOURCE_NAME = re.compile(rf".+\.(?:{_SUFFIX}|\{{{_SUFFIX}(?:,{_SUFFIX})*\}})")
# The names that ripgrep's `--type` takes for such files.
SOURCE_TYPES = [
    "c",
    "cpp",
    "css",
    "go",
    "html",
    "java",
    "js",
    "kotlin",
    "md",
    "php",
    "py",
    "ruby",
    "rust",
    "swift",
    "ts",
]

_SECRET_NAME = re.compile(
    r"""(?:.*[._-])?(?:env|envrc|secrets?|credentials?|passwords?|tfstate|tfvars|kubeconfig)(?:[._~-].*)?
    | (?:.*[._-])?(?:tokens?|(?:access|api|deploy|private|ssh)[_-]?keys?)(?:\.\w+)?
    | local\.settings\.json | .*-adminsdk-.*\.json
    | .*\.(?:pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|gpg)(?:[.~].*)?
    | id_(?:rsa|dsa|ecdsa|ed25519).* | service[_-]?account.*\.json | auth\.json""",
    re.VERBOSE,
)
_HARMLESS_HIDDEN = re.compile(
    r"\.(?:github|gitignore|gitattributes|dockerignore|editorconfig|flake8|pre-commit-config\.yaml"
    r"|coveragerc|nvmrc|(?:node|python|ruby)-version|(?:babel|eslint|prettier)rc(?:\.(?:c?js|json|ya?ml))?)"
)
_INSTRUCTIONS = re.compile(r"(?:claude|agents|gemini)(?:\.\w+)?\.md")
_SETTINGS_FOLDERS = {".claude", ".codex", ".cursor", ".gemini", ".git", ".config"}
_SETTINGS_FOLDERS |= {".aws", ".azure", ".docker", ".gnupg", ".kube", ".ssh"}
# An agent, or its hook, may be installed in one of these.
_INSTALLED = {"dist-packages", "node_modules", "site-packages", "venv"}
# Homes, and the system's settings and programs. A file that is written there may run at the next login.
_NOT_A_PROJECT = re.compile(
    r"(?:home|users)(?:/[^/]+)?|root|usr|usr/local|var|opt|(?:private/)?etc(?:/.*)?"
    r"|(?:usr/(?:local/)?)?(?:s?bin|lib)(?:/.*)?"
)
_SYSTEM_FOLDERS = ("dev", "proc", "sys")  # They hold the environment, and bash's own way to the network.
# A home folder, zsh's `=program`, a Windows path, a URL or its escapes: the tool decides where these lead.
_UNCLEAR = re.compile(r"^[~=@\s]|\s$|[$\\]|^[A-Za-z][\w+.-]*:/|^[A-Za-z]:|%[0-9a-fA-F]{2}")
_WILDCARD = re.compile(r"[*?\[{]")


def steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step not in ("", ".")]


def as_pattern(text: str) -> Word:
    """A path whose wildcards the program expands itself."""
    return Word(text, has_wildcard=bool(_WILDCARD.search(text)))


def below(path: Word, folders: Iterable[str]) -> list[str] | None:
    """The steps from the working folder, or from one of `folders`, to the path. None if it may lead outside.

    Any `..` may: the step before it could be a symbolic link.
    """
    text, own = path.text, steps(path.text)
    if not text or path.expands or path.has_home or _UNCLEAR.search(text) or not text.isprintable():
        return None
    if ".." in own or (path.has_wildcard and any(re.match(r"\.\.?[*?\[]", step) for step in own)):
        return None
    if not text.startswith("/"):
        return own
    if not own or any(fnmatchcase(name, own[0].casefold()) for name in _SYSTEM_FOLDERS):
        return None
    roots = [root for root in map(steps, folders) if own[: len(root)] == root]
    return own[max(map(len, roots)) :] if roots else None


def is_hidden(names: Iterable[str]) -> bool:
    return any(name.startswith(".") for name in names)


def is_source(name: str) -> bool:
    """Whether a file's name, or each name that a pattern matches, ends like source code or its documents."""
    return bool(_SOURCE_NAME.fullmatch(name)) and not name.startswith(".")


def is_source_file(path: str) -> bool:
    """Whether searching it reads only source code. Folders are often named like `three.js`."""
    return is_source(path.rpartition("/")[2]) and not path.endswith(".js")


def may_hold_secrets(names: list[str], *, has_wildcard: bool = False) -> bool:
    """Whether the path of these steps is hidden, or named like a file of keys, or could expand to one."""
    folded = [name.casefold() for name in names]
    if is_hidden(name for name in folded if not _HARMLESS_HIDDEN.fullmatch(name)):
        return True
    if not folded or is_source(folded[-1]):
        return False
    return has_wildcard or any(_SECRET_NAME.fullmatch(name) for name in folded)


def is_agent_setting(names: list[str]) -> bool:
    """Agents keep their settings in hidden files, and their standing instructions in files like AGENTS.md."""
    folded = [name.casefold() for name in names]
    return is_hidden(names) or any(name in _INSTALLED or _INSTRUCTIONS.fullmatch(name) for name in folded)


def is_work_folder(folder: str) -> bool:
    """False for a home, or a folder of settings or keys, where even a plain relative name reaches them."""
    if not folder.startswith("/") or below(Word(folder), ["/"]) is None:
        return False
    names = steps(folder.casefold())
    if _NOT_A_PROJECT.fullmatch("/".join(names)):
        return False
    # Agents keep the copies of a project that they work on in their own folders.
    following = [*names[1:], ""]
    pairs = zip(names, following, strict=True)
    return not any(name in _SETTINGS_FOLDERS and after != "worktrees" for name, after in pairs)
