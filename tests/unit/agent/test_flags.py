import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.unit.store.trees import KEY
from unpin.agent.copies.readers import StoreWithReaders
from unpin.agent.limits import GIB
from unpin.cli.agent import _chosen, agent
from unpin.store import Space, Store


def test_a_bandwidth_meant_in_megabits_is_refused():
    result = CliRunner().invoke(agent, ["--drain-bandwidth", "200"], env={"NODE_NAME": None})
    assert result.exit_code == 2 and "at least 1Mi" in result.output


@pytest.mark.parametrize(
    ("flags", "environment", "kept"),
    [
        ("", {}, 170),
        ("--cache-bytes 0", {}, 170),
        ("--keep-free-percent 20", {}, 10),
        ("", {"UNPIN_KEEP_FREE_BYTES": "500Gi"}, 100),
        ("--keep-free-percent 30 --keep-free-bytes 500Gi", {}, 300),
        ("--keep-free-bytes 1Gi", {}, 1),
    ],
)
def test_the_gibibytes_that_a_disk_of_a_thousand_keeps_free(tmp_path, monkeypatch, flags, environment, kept):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with agent.make_context("agent", ["--node=one", *flags.split()]) as context:
        limits = _chosen({k: v for k, v in context.params.items() if k not in ("node", "root")})
    store = StoreWithReaders(tmp_path, [KEY], limits)
    for free, full in ((kept * GIB, False), (kept * GIB - 1, True)):
        monkeypatch.setattr(Store, "space", lambda _, free=free: Space(1000 * GIB, free))
        assert store.is_full() == full


def test_the_manual_has_each_limit_with_its_default():
    manual = (Path(__file__).parents[3] / "docs/storage.md").read_text()
    limits = {flag.opts[0]: str(flag.default) for flag in agent.params if flag.name not in ("node", "root")}
    assert dict(re.findall(r"^\| `(--[-a-z]+)` \| (\w+) \|", manual, re.MULTILINE)) == limits
