import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
PROGRAM = """
from unpin.api.actor import ActorStatus
ActorStatus().but(runs=1, observed_generation=2, run=None)
ActorStatus().but(rnus=1)
ActorStatus().but(runs="one")
"""


def test_mypy_finds_a_misspelt_field_and_a_wrong_type(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    errors = [(line.split(":")[1], line.split()[-1]) for line in output.splitlines() if ": error:" in line]
    assert errors == [("4", "[call-arg]"), ("5", "[arg-type]")]
