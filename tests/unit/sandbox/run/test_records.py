import json

import pytest

from unpin.sandbox.criu.record import SnapshotRecord
from unpin.sandbox.engine import SandboxError
from unpin.sandbox.linux.process import Identity
from unpin.sandbox.run.records import MemoryRecord, RunRecord

# As the first release writes them.
CONFINEMENT = {
    "uid": 0, "gid": 0, "groups": [], "capabilities": {"CapEff": 1 << 40}, "no_new_privileges": False,
    "filters": [], "label": "", "limits": [[-1, 2**64 - 2]], "umask": 18, "oom_score": "900",
}  # fmt: skip
RUN = {
    "version": 1, "run_id": "r", "actor": "a", "port": None, "worker": ["boot", 7, 8],
    "confinement": CONFINEMENT, "stage_device": 9, "memory": ["/events", 0, None], "storage_limit": 10,
    "init": ["boot", 11, 12], "released": True, "timings": {"criu": 0.5},
}  # fmt: skip
SNAPSHOT = {
    "version": 1, "confinement": CONFINEMENT, "mounts": ["/data"], "output": "o", "log": "l", "status": "s",
    "held": [{"key": "k", "path": "/data/\udcff", "directory": False}], "storage_used": 3,
}  # fmt: skip


def test_a_run_of_the_first_release_is_read(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(RUN))
    record = RunRecord.read(tmp_path)
    assert (record.init.pid, record.worker) == (11, Identity("boot", 7, 8))
    assert record.memory == MemoryRecord("/events", 0, None)
    assert vars(record.confinement) == CONFINEMENT


def test_a_snapshots_record_is_written_as_the_first_release_wrote_it(tmp_path):
    (path := tmp_path / "sandbox.json").write_text(json.dumps(SNAPSHOT))
    record = SnapshotRecord.read(tmp_path)
    path.unlink()
    record.write(tmp_path)
    assert json.loads(path.read_text()) == SNAPSHOT


def test_a_missing_or_torn_record_is_no_run(tmp_path):
    assert RunRecord.read(tmp_path) is None
    (tmp_path / "run.json").write_text(json.dumps(RUN)[:20])
    assert RunRecord.read(tmp_path) is None


@pytest.mark.parametrize(("change", "cause"), [({"version": 2}, "has format 2"), ({"init": 3}, "init")])
def test_another_format_or_a_wrong_field_is_refused_by_name(tmp_path, change, cause):
    (tmp_path / "run.json").write_text(json.dumps(RUN | change))
    with pytest.raises(SandboxError, match=cause):
        RunRecord.read(tmp_path)
