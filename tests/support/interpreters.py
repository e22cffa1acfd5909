"""The real interpreters of each Python version that tools/setup.sh installs."""

import pytest

from support import ROOT


def interpreter(version):
    interpreters = ROOT / ".tools/python"
    if not interpreters.exists():
        pytest.skip("tools/setup.sh installs the interpreters only where micromamba is available")
    return interpreters / version / "bin/python"
