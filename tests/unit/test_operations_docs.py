"""The pages that mirror a table in the code stay true to it."""

import re
import subprocess
import sys
from pathlib import Path

from unpin.api.reasons import Reason
from unpin.cli.operator import operator

ROOT = Path(__file__).parents[2]


def first_column(page):
    return set(re.findall(r"^\| `([-\w]+)` \|", (ROOT / "docs" / page).read_text(), re.MULTILINE))


def test_the_state_diagrams_are_those_of_the_tables():
    drawn = subprocess.check_output([sys.executable, ROOT / "hack/diagrams"], text=True)
    assert (ROOT / "docs/state-machines.md").read_text() == drawn, "run hack/diagrams --write"


def test_every_reason_is_explained_and_no_other():
    assert first_column("reasons.md") == set(Reason)


def test_every_flag_of_the_operator_is_explained_and_no_other():
    explained = {cell for cell in first_column("operations.md") if cell.startswith("--")}
    assert explained == {option.opts[0] for option in operator.params}


def test_each_test_that_the_security_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs/security.md").read_text())
    assert len(named) >= 10
    assert [name for path, name in named if f"def {name}(" not in (ROOT / "tests" / path).read_text()] == []
