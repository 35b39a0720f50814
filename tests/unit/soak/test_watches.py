from tests.soak.watches import version_of, versions_since
from tests.unit.soak.objects import thing


def test_every_version_that_a_watch_missed_is_found_again_in_order():
    writes = {3: "alice", 5: "bob", 11: "alice", 12: "carol", 13: "alice", 20: "bob"}

    def list_at(version):
        latest = {name: at for at, name in writes.items() if at <= version}
        return [thing(name, metadata={"resourceVersion": str(at)}) for name, at in latest.items()]

    assert [version_of(each) for each in versions_since(5, list_at(25), list_at)] == [11, 12, 13, 20]
    assert [version_of(each) for each in versions_since(0, list_at(25), list_at)] == list(writes)
    assert versions_since(20, list_at(25), list_at) == []
