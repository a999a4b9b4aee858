"""The tools that work on the copy. The file tools are commands too, so they have the same boundary."""

import codecs
import signal
from collections.abc import Callable
from dataclasses import dataclass

from runs.agent.workspace import MOUNT, Workspace
from runs.workspace.copies import Copy
from runs.workspace.sandbox import Result

_READ = """
[ -e "$1" ] || { echo "There is no such file in the sandbox."; exit 1; }
[ -f "$1" ] || { echo "It is not a regular file."; exit 1; }
exec cat < "$1"
"""
# The dot keeps a line break at the end of a name, which `$(...)` would drop.
_WRITE = f"""
path=$(realpath -m -- "$1" && echo .) || exit 1
path=${{path%??}}
[[ $path == {MOUNT}/* ]] || {{ echo "It is outside {MOUNT}."; exit 1; }}
[[ $1 != */ && ( -f $path || ! -e $path ) ]] || {{ echo "It is not a regular file."; exit 1; }}
mkdir -p -- "${{path%/*}}" && exec cat > "$path"
"""


class Failed(Exception):
    """The call failed, and this is what the model reads."""


@dataclass
class Commands:
    """Each public method is the tool of that name. It returns its result or raises `Failed`."""

    workspace: Workspace
    copy: Copy
    show_output: Callable[[str], None]
    is_abandoned: Callable[[], bool]

    def shell(self, command: str) -> str:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        result = self.copy.run(
            self.workspace,
            ["/bin/bash", "-c", "--", command],
            on_output=lambda data: self.show_output(decoder.decode(data)),
            is_abandoned=self.is_abandoned,
        )
        output = result.output.decode(errors="replace")
        if result.status != 0:
            raise Failed(f"{output.rstrip()}\n[{self._explain(result)}]".lstrip("\n"))
        return output or "[It succeeded, with no output.]"

    def read_file(self, path: str) -> str:
        content = self._read(path, self.workspace.max_output_bytes)
        if b"\0" in content:
            raise Failed(f"{path} is a binary file of {len(content):,} bytes. Inspect it with shell.")
        return content.decode(errors="replace") or "[The file is empty.]"

    def write_file(self, path: str, content: str) -> str:
        self._write(path, content.encode())
        return f"Wrote {path}."

    def edit_file(self, path: str, old: str, new: str) -> str:
        content, wanted, replacement = (
            self._read(path, self.workspace.max_file_bytes),
            old.encode(),
            new.encode(),
        )
        # A model writes line feeds, even for a file whose every line ends with CRLF.
        if 0 < content.count(b"\n") == content.count(b"\r\n") and b"\r" not in wanted + replacement:
            wanted, replacement = wanted.replace(b"\n", b"\r\n"), replacement.replace(b"\n", b"\r\n")
        if (first := content.find(wanted)) < 0:
            raise Failed(f"{path} does not hold that text, so nothing changed. Read the file again.")
        if content.find(wanted, first + 1) >= 0:
            raise Failed(f"{path} holds that text more than once, so nothing changed. Give more of it.")
        self._write(path, content.replace(wanted, replacement))
        return f"Edited {path}."

    def _read(self, path: str, most_bytes: int) -> bytes:
        result = self._run_script(_READ, path, max_output=most_bytes)
        if result.stopped and len(result.output) == most_bytes:
            raise Failed(
                f"{path} is larger than the limit of {most_bytes:,} bytes. Use shell on a part of it."
            )
        if result.status != 0:
            raise Failed(f"{path} cannot be read. {self._cause(result)}")
        return result.output

    def _write(self, path: str, content: bytes) -> None:
        if len(content) > (most := self.workspace.max_file_bytes):
            raise Failed(f"{path} would be larger than the limit of {most:,} bytes, so nothing changed.")
        if (result := self._run_script(_WRITE, path, stdin=content)).status != 0:
            raise Failed(f"{path} cannot be written. {self._cause(result)}")

    def _run_script(self, script: str, path: str, **options: object) -> Result:
        command = ["/bin/bash", "-c", script, "bash", path]
        return self.copy.run(self.workspace, command, is_abandoned=self.is_abandoned, **options)

    def _cause(self, result: Result) -> str:
        return (
            self._explain(result) if result.stopped else result.output[-500:].decode(errors="replace").strip()
        )

    def _explain(self, result: Result) -> str:
        if result.stopped:
            return f"The command {result.stopped}, and was stopped."
        text = f"The command failed with status {result.status}."
        # The kernel enforces these two limits, and a program reports only the error that it got.
        if result.status == 128 + signal.SIGXFSZ or b"File too large" in result.output:
            text += f" A file may hold at most {self.workspace.max_file_bytes:,} bytes."
        if b"Resource temporarily unavailable" in result.output:
            text += f" It may have at most {self.workspace.max_processes:,} processes and threads."
        return text
