"""Which paths of the real folder go into a copy.

Whatever an agent reads goes to its model's provider, and nobody is asked first. So files of credentials stay
out. `may_hold_secrets` alone is too wide for that: a copy without its `tokens.json` or its `cacert.pem` would
not build.
"""

import os
import re
import stat
from collections.abc import Sequence
from fnmatch import fnmatchcase

from runs.protocol.credentials import credential_spans
from runs.protocol.shell.paths import is_source, may_hold_secrets
from runs.workspace.changes import is_in_git
from runs.workspace.folders import Folder

# A password has no shape, so these are left out whatever they hold.
_KEY_FILE = re.compile(
    r"""(?: \.env(?:[._-].*)? | .+\.env(?:\.local)? | \.envrc | \.flaskenv | \.dev\.vars
    | [._]netrc | \.pgpass | \.my\.cnf | \.pypirc | \.git-credentials | \.htpasswd
    | \.?(?:secrets?|credentials?)(?:\.[\w-]+)?\.(?:json|ya?ml|toml|ini|txt|properties) | \.secrets
    | master\.key | (?:.+\.)?kubeconfig | local\.settings\.json | client_secret.*\.json
    | .+\.(?:p12|pfx|jks|keystore|kdbx|tfstate|tfvars(?:\.json)?) | \.vault[_-](?:pass|token).*
    )(?:~|\.(?:bak|backup|old|orig|swp))?""",
    re.VERBOSE | re.DOTALL,
)
_TEMPLATE = re.compile(r"(?:^|[._-])(?:example|sample|template|dist)(?:$|[._-])")
_KEY_FOLDERS = {".aws", ".azure", ".gnupg", ".kube", ".secrets", ".ssh"}
# How npm, Yarn, Docker and Git store a sign-in. `${NAME}` only refers to one.
_SIGN_IN = re.compile(
    r"""(?:\b_auth|\b_authToken|\b_password|npmAuthToken|extraheader) *+[=:] *+(?!"?\$)|"auth": *+"\w"""
)


def matches(path: str, globs: Sequence[str]) -> bool:
    """A glob without a `/` matches a name at any depth."""
    name = path.rpartition("/")[2]
    trimmed = (glob.removeprefix("./").rstrip("/") for glob in globs)
    return any(fnmatchcase(path if "/" in glob else name, glob.lstrip("/")) for glob in trimmed)


def holds_credentials(folder: Folder, path: str, status: os.stat_result) -> bool:
    # Only the nearest folder counts, or every library in `.venv` would be suspect.
    parent, name = ["", *path.casefold().split("/")][-2:]
    if stat.S_ISDIR(status.st_mode):
        return name in _KEY_FOLDERS
    if not stat.S_ISREG(status.st_mode) or _TEMPLATE.search(name):
        return False
    if _KEY_FILE.fullmatch(name) or (parent == "secrets" and not is_source(name)):
        return True
    # Of Git's files, only a `config` holds a sign-in, and Git works without it.
    if name != "config" and (not may_hold_secrets([parent, name]) or is_in_git(path)):
        return False
    text = folder.chunk(path, 0).decode(errors="replace")
    return any(credential_spans(text)) or bool(_SIGN_IN.search(text))
