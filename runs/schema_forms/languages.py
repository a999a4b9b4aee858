"""Which arguments are code, and in what language."""

import re

from runs.protocol.strict_json import Json

_LANGUAGES = {"command": "bash", "cmd": "bash", "script": "bash", "sql": "sql", "code": "python"}
_LANGUAGES |= {"diff": "diff", "patch": "diff", "html": "html"}
_FILE_KEYS = ("language", "path", "file_path", "file", "filename")
_SQL = re.compile(r"\s*(select|insert into|update|delete from|drop|alter|create|truncate)\s", re.IGNORECASE)
_DIFF = re.compile(r"^@@ -[0-9]", re.MULTILINE)


def language_of(label: str, text: str, siblings: Json) -> str:
    """A language or a file's name; "text" for other text of several lines, and otherwise empty."""
    if _DIFF.search(text):
        return "diff"
    file = next((siblings[key] for key in _FILE_KEYS if isinstance(siblings.get(key), str)), "")
    if file and label not in _FILE_KEYS and ("\n" in text or label == "code"):
        return file
    if label in ("query", "statement") and _SQL.match(text):
        return "sql"
    is_a_word = label == "code" and not re.search(r"[\s(]", text)  # Such as a coupon's code.
    return "" if is_a_word else _LANGUAGES.get(label, "text" if "\n" in text else "")
