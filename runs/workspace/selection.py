"""Which paths of the real folder go into a copy.

Whatever an agent reads goes to its model's provider, and nobody is asked first. So files of credentials stay
out. The rules' `may_hold_secrets` is too wide for that: a copy without its `tokens.json` or its `cacert.pem`
would not build.
"""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from runs.protocol.credentials import credential_spans
from runs.protocol.shell.paths import is_source
from runs.workspace.changes import is_in_git, parents_of
from runs.workspace.folders import Folder

# A password has no shape, so these are left out whatever they hold.
_KEY_FILE = re.compile(
    r"""\.env.* | .+\.env(?:\.local)? | env\.(?:local|dev|staging|prod)\w* | \.flaskenv | \.dev\.vars
    | [._]netrc | \.pgpass | \.my\.cnf | \.pypirc | \.git-credentials | \.htpasswd
    | (?:.*[._-])?(?:secrets?|credentials?)(?:\.[\w-]+)?\.(?:json|ya?ml|toml|ini|txt)
    | \.?(?:secrets?|credentials?|passwords?)(?:\.txt)?
    | (?:key|keystore|secrets?)\.properties | local\.settings\.json | client_secret.*\.json
    | (?:.+\.)?kubeconfig | \.vault[_-](?:pass|token).*
    | (?!debug\.).+\.(?:key|p12|pfx|jks|keystore|kdbx|tfstate.*|tfvars(?:\.json)?)""",
    re.VERBOSE | re.DOTALL,
)
_KEY_SOURCE = {"local_settings.py", "wp-config.php"}
_KEY_FOLDERS = {".aws", ".azure", ".envs", ".gnupg", ".kube", ".secrets", ".ssh"}
_LIBRARIES = {"dist-packages", "node_modules", "site-packages"}  # They are public, and hold sample keys.
_TEMPLATE = re.compile(r"(?:^|[._-])(?:example|sample|template|dist)(?:\.(?!local)\w+)?$")
_DUPLICATE = re.compile(r" \(\d+\)|(?: -)? copy(?: \d+)?|~$|\.(?:bak|backup|old|orig|swp)$")
# How npm, Yarn, Docker and Git store a sign-in. `${NAME}` only refers to one.
_SIGN_IN = re.compile(
    r"""(?:\b_auth|\b_authToken|npmAuthToken|extraheader) *+[=:] *+(?!"?\$)"""
    r"""|:_password=(?!\$)|"auth": *+"[\w+/]{16}"""
)
_PLACEHOLDER = re.compile(r"[$<{%*].*|guest|mysql|pass|password|postgres|root|secret|test", re.IGNORECASE)


def matches(path: str, globs: Sequence[str]) -> bool:
    """A glob without a `/` matches a name at any depth."""
    name = path.rpartition("/")[2]
    trimmed = (glob.removeprefix("./").rstrip("/") for glob in globs)
    return any(
        fnmatchcase(path if "/" in each else name, each.lstrip("/"))
        for glob in trimmed
        for each in {glob, glob.replace("**/", "")}  # `**/` may stand for no folder.
    )


def holds_credentials(folder: Folder, path: str, status: os.stat_result) -> bool:
    *parents, name = path.casefold().split("/")
    if not _LIBRARIES.isdisjoint(parents):
        return False
    if is_in_git(path):  # A branch may have any name. Git works without its `config`.
        return name == "config" and stat.S_ISREG(status.st_mode) and _has_key_inside(folder, path)
    if stat.S_ISDIR(status.st_mode):
        return name in _KEY_FOLDERS
    name = _DUPLICATE.sub("", name)
    if not stat.S_ISREG(status.st_mode) or (is_source(name.lstrip(".")) and name not in _KEY_SOURCE):
        return False
    is_named_so = name in _KEY_SOURCE or "secrets" in parents or _KEY_FILE.fullmatch(name)
    return bool(is_named_so and not _TEMPLATE.search(name)) or _has_key_inside(folder, path)


def _has_key_inside(folder: Folder, path: str) -> bool:
    if b"\0" in (start := folder.chunk(path, 0)):
        return False
    text = start.decode(errors="replace")
    found = (text[begin:end] for begin, end in credential_spans(text))
    return any(not _PLACEHOLDER.fullmatch(each) for each in found) or bool(_SIGN_IN.search(text))


def repositories_holding(root: str, withheld: Sequence[str]) -> set[str]:
    """Each `.git` above a withheld path that is committed. A plain `git diff` would print such a file."""
    tracked: dict[str, set[str]] = {}
    holding = set()
    for path in withheld:
        above = [f"{parent}/" for parent in parents_of(path)] + [""]
        above = [each for each in above if Path(root, each, ".git").exists()]
        for each in set(above) - tracked.keys():
            tracked[each] = _tracked_in(Path(root, each))
        if any(path.removeprefix(each) in tracked[each] for each in above):
            holding |= {f"{each}.git" for each in above}  # A submodule's history is in its parent's.
    return holding


def _tracked_in(repository: Path) -> set[str]:
    """Its files and their folders."""
    if not (git := shutil.which("git")):
        return set()
    command = [git, "--git-dir=.git", "-c", "core.fsmonitor=false", "ls-files", "-z"]
    listing = subprocess.run(command, cwd=repository, env={}, capture_output=True).stdout
    return {each for path in os.fsdecode(listing).split("\0") for each in (path, *parents_of(path))}
