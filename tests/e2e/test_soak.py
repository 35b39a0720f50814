"""A short soak. `make soak` is the long one."""

import json
import subprocess
import sys

import pytest

from tests.e2e.harness.kube import ROOT


@pytest.mark.slow
def test_nothing_is_lost_under_overlapping_faults(cluster, tmp_path):
    # This seed begins by rebooting a node, draining one, filling a disk, and killing a worker, an agent
    # and the leader. The store refuses its keys meanwhile, and the tenant edits a worker.
    options = [
        "--seed=3369",
        "--minutes=0.4",
        "--faults=8",
        "--pace=3",
        f"--output={tmp_path}",
    ]

    ended = subprocess.run([sys.executable, "-m", "tests.soak", *options], cwd=ROOT)

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["violations"], ended.returncode) == ([], 0), f"the evidence is in {tmp_path}"
    assert summary["pauses"] > 0 and summary["answers"] > 0
