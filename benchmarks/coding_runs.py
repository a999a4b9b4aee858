"""Sample runs in mini-swe-agent's format, made of real text of which no line is used twice.

A run has 39 steps on average, as 250 public SWE-bench runs of that agent do, and 200 KB. Its tool results are
the Python source of the standard library and the installed packages. Its prompts and replies are the comments
and docstrings of the same files.
"""

import json
import random
import re
import sysconfig
from collections import deque
from pathlib import Path

RUN_BYTES = 200_000
_PROSE = re.compile(r"\s*(?:# )?([A-Za-z]+(?:,? [A-Za-z'`]+){6,}.*)")
# Tables and generated code, whose vocabulary is unlike that of code that people write.
_LEFT_OUT = {"encodings", "pydoc_data", "lexers", "_generated", "types", "locale"}


class Source:
    """Hands out the files' lines in order, with prose apart from code."""

    def __init__(self):
        roots = [Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("purelib"))]
        every = (path for root in roots for path in sorted(root.rglob("*.py")))
        self.paths = [path for path in dict.fromkeys(every) if _LEFT_OUT.isdisjoint(path.parts)]
        self.unread, self.code, self.prose, self.name = deque(), deque(), deque(maxlen=50_000), ""
        self.passes = 0

    def take(self, lines, characters):
        taken = []
        while characters > 0:
            while not self.code and not lines:
                self._read_file()
            taken.append((lines or self.code).popleft())
            characters -= len(taken[-1]) + 1
        return "\n".join(taken)

    def _read_file(self):
        if not self.unread:
            self.passes += 1
            self.unread.extend(self.paths)
        path = self.unread.popleft()
        self.name = "/".join(path.parts[-2:])
        for line in path.read_text(errors="replace").splitlines():
            if found := _PROSE.fullmatch(line):
                self.prose.append(found[1])
            else:
                self.code.append(line[:2000])


def write_runs(folder, count, source):
    """Add `count` files to a new folder, and return their size in bytes."""
    folder.mkdir()
    for number in range(count):
        run = _run(source, random.Random(number))
        (folder / f"{number}.traj.json").write_text(json.dumps(run, indent=2))
    return sum(path.stat().st_size for path in folder.iterdir())


def _run(source, chance):
    # Most results are a few lines and some are whole files.
    weights = [chance.lognormvariate(0, 1.3) for _ in range(chance.randint(14, 64))]
    result_characters = (RUN_BYTES - 33_000) / 39 * len(weights) / sum(weights) * 0.94
    steps = []
    for weight in weights:
        result = source.take(source.code, weight * result_characters)
        command = source.take(source.code, chance.expovariate(1 / 150))
        thought = source.take(source.prose, chance.expovariate(1 / 250))
        reply = f"THOUGHT: {thought}\n\n```bash\ncat <<'EOF' >> {source.name}\n{command}\nEOF\n```"
        steps.append({"role": "assistant", "content": reply})
        steps.append(
            {"role": "user", "content": f"<returncode>0</returncode>\n<output>\n{result}\n</output>"}
        )
    system = {"role": "system", "content": source.take(source.prose, 600)}
    task = {"role": "user", "content": f"Please solve this issue: {source.take(source.prose, 5000)}"}
    info = {"exit_status": "Submitted", "submission": source.take(source.code, 1500)}
    return {"info": info, "messages": [system, task, *steps], "trajectory_format": "mini-swe-agent-1"}
