"""The API reference follows the models."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]


def test_the_committed_page_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "hack/api-reference"], text=True)
    assert (ROOT / "docs/api.md").read_text() == generated, "run .venv/bin/python hack/api-reference --write"
