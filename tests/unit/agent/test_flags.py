import re
from pathlib import Path

from click.testing import CliRunner

from unpin.cli.agent import agent


def test_a_bandwidth_meant_in_megabits_is_refused():
    result = CliRunner().invoke(agent, ["--drain-bandwidth", "200"], env={"NODE_NAME": None})
    assert result.exit_code == 2 and "at least 1Mi" in result.output


def test_the_manual_has_each_limit_with_its_default():
    manual = (Path(__file__).parents[3] / "docs/storage.md").read_text()
    limits = {flag.opts[0]: str(flag.default) for flag in agent.params if flag.name not in ("node", "root")}
    assert dict(re.findall(r"^\| `(--[-a-z]+)` \| (\w+) \|", manual, re.MULTILINE)) == limits
