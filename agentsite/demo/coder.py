"""The demo's coding agent, which works in a workspace, and its sample project in the demo's home."""

import shutil

from django.conf import settings

from runs.agent import Agent, Workspace

FOLDER = settings.SAYSO_HOME / "sample-project"
TASK = "An order of exactly 100 is charged for shipping, but should ship free. Fix that, and tidy up."
FILES = {
    "README.md": """\
# Shipping (a sample project)

`./shipping.sh TOTAL` prints what shipping costs for an order.

- Orders over 100 ship free.
- Any other order pays 7.

Run the tests with `./test.sh`.
""",
    "shipping.sh": """\
#!/bin/bash
# Prints the cost of shipping for an order's total.
source ./rates.conf

total=$1
if (( total > FREE_FROM )); then
  echo 0
else
  echo "$FLAT_RATE"
fi
""",
    "test.sh": """\
#!/bin/bash
# Each line of cases.txt is a total and its expected cost.
failed=0
while read -r total expected; do
  cost=$(./shipping.sh "$total")
  if [[ $cost == "$expected" ]]; then
    echo "ok    $total costs $cost"
  else
    echo "FAIL  $total costs $cost, not $expected"
    failed=1
  fi
done < cases.txt
exit $failed
""",
    "cases.txt": "20 7\n250 0\n",
    "rates.conf": "FREE_FROM=100\nFLAT_RATE=7\n",
    "rates.conf.bak": "FREE_FROM=150\nFLAT_RATE=9\n",
}

workspace = Workspace(FOLDER)
coder = Agent(
    name="coder",
    description="Changes the code of a sample project.",
    instructions="You are coder for a sample shop. Test your changes, then apply them.",
    workspace=workspace,
)


def reset_project() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    for name, content in FILES.items():
        (FOLDER / name).write_text(content)
        (FOLDER / name).chmod(0o755 if name.endswith(".sh") else 0o644)
