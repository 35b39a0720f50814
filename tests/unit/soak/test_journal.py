import io
import subprocess
import sys

from tests.e2e.harness.kube import ROOT
from tests.soak.journal import Journal
from tests.soak.violation import Kind


def test_a_failed_call_is_noted_and_a_bug_in_the_soak_fails_the_run():
    journal = Journal(io.StringIO())
    with journal.surviving("a call"):
        raise TimeoutError
    assert (journal.counts["mishap"], journal.violations) == (1, [])
    for _ in range(2):
        with journal.surviving("a check"):
            raise KeyError("status")
    assert [each[:2] for each in journal.violations] == [(Kind.HARNESS, "a check")]


def test_the_soak_imports_nothing_from_unpin():
    check = "import sys, tests.soak.soak; sys.exit('unpin' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)
