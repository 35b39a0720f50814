"""A pause waits for the requests that the gateway has passed on."""

from tests.sim.harness.stage import Stage


def test_a_pause_by_hand_waits_for_a_request_that_has_not_been_reported_yet(monkeypatch):
    stage = Stage(gateways=1).open(replicas=1)
    [gateway] = stage.gateways.values()
    alice = stage.user.apply_actor("alice", state="Auto")
    first = gateway.request(alice)
    stage.until(lambda: first.answered)
    stage.run(1)

    # A real replica tells of a new request only in its next report, up to a second later.
    with monkeypatch.context() as patch:
        report = gateway.report()
        patch.setattr(gateway, "report", lambda: report)
        slow = gateway.request(alice, 10)
        stage.run(0.1)
        stage.want("alice", "Paused")
        stage.run(0.8)
    gateway.set_reachable(True)

    stage.until_shown("alice", "Paused")
    stage.run(15)
    assert slow.answered
