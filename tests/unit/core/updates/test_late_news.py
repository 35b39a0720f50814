"""News that is late, or that follows news which was missed, does not get into the view."""

from tests.unit.core.news import AMD, NAMESPACE, NOW, Cluster, actor, copy, gone, host, report, silent
from tests.unit.core.plans import table
from unpin.api.agent import Report
from unpin.core.cluster.objects import Kind


def test_an_older_version_of_an_object_is_ignored():
    view = Cluster(actor("Paused"), actor("Failed", metadata={"resourceVersion": 0})).view
    assert view.actor(NAMESPACE, "alice").status.phase == "Paused"


def test_a_deleted_object_does_not_come_back():
    assert (
        Cluster(actor("Paused"), gone(Kind.ACTOR, "alice"), actor("Paused")).view.actor(NAMESPACE, "alice")
        is None
    )


@table(
    "fields, copy_is_kept",
    {
        "a report of changes keeps the rest": ({}, True),
        "a whole report replaces everything": ({"since": None}, False),
        "so does that of a restarted agent": ({"since": None, "session": "new", "sequence": 0}, False),
        "an overtaken report is ignored": ({"since": None, "sequence": 1}, True),
        "so is one that follows a gap": (
            {"since": 8, "sequence": 9, "removed_copies": [(NAMESPACE, "alice-1")]},
            True,
        ),
    },
)
def test_an_agents_reports(fields, copy_is_kept):
    view = Cluster(host("a"), copy("a"), report("a", **fields)).view
    assert (view.copy_on("a", NAMESPACE, "alice-1") is not None) == copy_is_kept


def test_the_answer_to_a_command_does_not_show_that_an_agent_is_connected():
    cluster = Cluster(host("a"), silent("a"))
    cluster.updater.report(
        Report(node="a", disk="disk-a", session="s", sequence=9, machine=AMD), NOW, watched=False
    )
    assert not cluster.view.node("a").connected


@table("listed_at, kept", {"is forgotten": (100, False), "unless it is newer than the list": (99, True)})
def test_an_object_that_a_whole_list_lacks(listed_at, kept):
    cluster = Cluster(actor("Paused", metadata={"resourceVersion": 100}))
    cluster.updater.prune(Kind.ACTOR, [], listed_at, cluster.view.ledger.tick(), NOW)
    assert (cluster.view.actor(NAMESPACE, "alice") is not None) == kept
