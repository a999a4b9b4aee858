"""What each part of a command does, for the person who is asked about it. No rule depends on this."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from runs.protocol.shell import paths
from runs.protocol.shell.known import FileUse, file_use, is_to_file
from runs.protocol.shell.options import is_option
from runs.protocol.shell.parser import LONGEST_COMMAND, Part, Redirect, parse
from runs.protocol.shell.programs import (
    INTERPRETERS,
    SHELLS,
    is_interactive,
    program_name,
    runs_other_code,
    wrapper_of,
)
from runs.protocol.shell.words import Word, rough_words
from runs.protocol.strict_json import Json

READS, WRITES, UNKNOWN, RUNS_CODE = "reads", "writes", "unknown", "runs code"
NETWORK, DELETES = "reaches the network", "deletes"
# From the least to the most risky.
_RISKS = {
    READS: "low",
    WRITES: "medium",
    UNKNOWN: "medium",
    RUNS_CODE: "medium",
    NETWORK: "high",
    DELETES: "high",
}

_SHELL_TOOL = re.compile(r"bash|shell|terminal|command|(?:^|[^a-z])(?:sh|exec|execute|run)$", re.IGNORECASE)
_PROGRAMS = {
    WRITES: "chgrp chmod chown cp gunzip gzip install ln mkdir mv patch tar tee touch unzip zip",
    RUNS_CODE: "awk bazel cargo cmake eslint go gradle java jest make mvn mypy ninja nox npm pnpm pytest "
    "ruff source sphinx-build tox tsc vitest yarn",
    NETWORK: "apt apt-get aws az brew bunx curl dig ftp gcloud gh helm kubectl mysql nc ncat npx nslookup "
    "ping psql redis-cli rsync scp sftp socat ssh telnet terraform uvx wget",
    DELETES: "dd mkfs rm rmdir shred truncate unlink",
}
_SUBCOMMANDS = {
    WRITES: {
        "git": "add am apply branch checkout cherry-pick commit init merge mv rebase reset revert "
        "stash switch tag"
    },
    NETWORK: {
        "git": "clone fetch ls-remote pull push submodule",
        "docker": "build login pull push",
        **dict.fromkeys(
            ("bun", "cargo", "conda", "gem", "go", "npm", "pip", "pnpm", "poetry", "uv", "yarn"),
            "add ci download get i install pip publish sync update upgrade",
        ),
    },
    DELETES: {
        "git": "clean restore rm --hard -D drop",
        "docker": "prune rm rmi",
        "find": "-delete",
        "kubectl": "delete",
        "rsync": "--delete",
        "terraform": "destroy",
    },
}
_BY_PROGRAM = {name: kind for kind, names in _PROGRAMS.items() for name in names.split()}
_INNER_WORDS = 60


@dataclass(frozen=True)
class Effect:
    """`note` says why the risk is higher than is usual for its `kind`."""

    text: str
    kind: str
    note: str = ""
    is_interactive: bool = False

    @property
    def risk(self) -> str:
        if not self.note:
            return _RISKS[self.kind]
        return "medium" if self.kind == READS else "high"

    @property
    def rank(self) -> tuple[int, bool, int]:
        """Sorts from the least to the most risky."""
        return ("low", "medium", "high").index(self.risk), self.is_interactive, [*_RISKS].index(self.kind)


def effects_of_call(tool: str, arguments: Json | None, cwd: str) -> tuple[Effect, ...]:
    """Empty unless the tool's name and its arguments are those of a shell."""
    command = (arguments or {}).get("command", (arguments or {}).get("cmd"))
    if not (isinstance(command, str) and _SHELL_TOOL.search(tool)):
        return ()
    return _effects_of(command[: LONGEST_COMMAND + 1], cwd)


def riskiest(effects: Sequence[Effect]) -> Effect:
    return max(effects, key=lambda effect: effect.rank)


@lru_cache(maxsize=128)
def _effects_of(text: str, cwd: str) -> tuple[Effect, ...]:
    command = parse(text)
    if command.problem:
        note = f"Its parts are not known, because {command.problem}."
        return (Effect(text, UNKNOWN, note, _seems_interactive(text)),)
    effects, is_piped = [], False
    for part in command.parts:
        effects.append(_effect(part, cwd, is_piped))
        is_piped = part.separator in ("|", "|&")
    return tuple(effects)


def _seems_interactive(text: str) -> bool:
    """For a command that cannot be parsed. Its lines after a `<<` are taken for input."""
    pieces = re.split(r"&&|\|\||[;&()`\n]", text.partition("\n")[0] if "<<" in text else text)
    return any(is_interactive(rough_words(piece)[:_INNER_WORDS]) for piece in pieces if "<" not in piece)


def _effect(part: Part, cwd: str, is_piped: bool) -> Effect:
    text = " ".join([part.source, *map(_as_written, part.redirects)]).strip()
    if any(each.target.text.startswith(("/dev/tcp/", "/dev/udp/")) for each in part.redirects):
        return Effect(text, NETWORK)
    if use := file_use(part):
        kind = DELETES if use.deletes else WRITES if use.writes else READS
        return Effect(text, kind, _note_on_files(use, cwd))
    kinds = _kinds_of(part.words)
    written = [each.target for each in part.redirects if is_to_file(each) and each.operator != "<"]
    if written:
        kinds.append(WRITES)
    effect = Effect(text, max(kinds, key=list(_RISKS).index), _note_on_files(FileUse(writes=written), cwd))
    if not is_interactive(part.words) or any(each.operator.startswith("<") for each in part.redirects):
        return effect
    kind = RUNS_CODE if effect.kind == UNKNOWN else effect.kind
    if is_piped:
        return replace(effect, kind=kind, note="It runs whatever the part before it prints.")
    return replace(effect, kind=kind, note="It stays open for more commands.", is_interactive=True)


def _as_written(redirect: Redirect) -> str:
    space = " " if is_to_file(redirect) or redirect.operator == "<<<" else ""
    descriptor = "" if redirect.descriptor is None else redirect.descriptor
    return f"{descriptor}{redirect.operator}{space}{redirect.target.text}"


def _note_on_files(use: FileUse, cwd: str) -> str:
    places = {path: paths.below(path, [cwd] if cwd else []) for path in use.named}
    if None in places.values():
        return "It may reach outside the working folder."
    if any(paths.is_agent_setting(places[path] or []) for path in use.changes):
        return "It changes a hidden file, an installed package or an agent's instructions."
    if any(paths.may_hold_secrets(places[path] or []) for path in use.reads):
        return "It reads a file that may hold secrets."
    return ""


def _kinds_of(words: Sequence[Word]) -> list[str]:
    """What the program does, and what any program that it seems to run does."""
    if not words:
        return [UNKNOWN]
    kinds, name = _own_kinds(words), program_name(words[0])
    is_script = "/" in words[0].text and not kinds
    if name in SHELLS | INTERPRETERS or is_script or wrapper_of(words) or _chooses_code(words):
        kinds.append(RUNS_CODE)
        inner = rough_words(re.sub(r"[;&|()]", " ", " ".join(word.text for word in words[1:])))[:_INNER_WORDS]
        kinds += [kind for at in range(len(inner)) for kind in _own_kinds(inner[at:])]
    return kinds or [UNKNOWN]


def _chooses_code(words: Sequence[Word]) -> bool:
    return all(word.is_literal for word in words) and runs_other_code(words)


def _own_kinds(words: Sequence[Word]) -> list[str]:
    name, texts = program_name(words[0]), [word.text for word in words[1:]]
    telling = {*[text for text in texts if not is_option(text)][:2], *filter(is_option, texts)}
    kinds = [kind for kind, known in _SUBCOMMANDS.items() if telling & set(known.get(name, "").split())]
    if name == "git" and "checkout" in telling and {"--", ".", "-f"} & set(texts):
        kinds.append(DELETES)  # It discards changes that were never committed.
    if name == "sed" and any(re.match(r"-[a-zA-Z]*i|--in-place", text) for text in texts):
        kinds.append(WRITES)
    return [*kinds, _BY_PROGRAM[name]] if name in _BY_PROGRAM else kinds
