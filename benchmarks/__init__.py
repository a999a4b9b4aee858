import sys

from tests.support.processes import ROOT

sys.path.append(str(ROOT / "client" / "src"))  # The client is a distribution of its own, and not installed.
