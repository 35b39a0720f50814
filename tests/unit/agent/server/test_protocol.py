import asyncio
import ssl
from datetime import UTC, datetime

import pytest

from tests.support.agents import HOST, MACHINE, NAMESPACE, new_secrets, start_run
from tests.support.ports import unused_port
from unpin.agent import inventory
from unpin.agentclient import AgentClient, AgentRefused, AgentUnreachable, Deposed, wire
from unpin.api.agent import CancelRun, CopyReport, DeleteCopy, ForgetRun
from unpin.pki import AGENT_SECRET, AUTHORITY_SECRET, operator_context, renew
from unpin.pki.tls import AgentIdentity

CANCEL = CancelRun(namespace=NAMESPACE, id="one", actor="alice")


async def first_report(context, port):
    client = AgentClient(lambda: context, port)
    try:
        return await client.watch(HOST, 1, None, None)
    finally:
        await client.close()


class TestWatching:
    async def test_a_watch_waits_and_then_holds_only_the_change(self, node):
        seen = await node.send(CANCEL)
        watching = asyncio.create_task(node.client.watch(HOST, 1, seen.session, seen.sequence))
        assert not (await asyncio.wait([watching], timeout=0.1))[0]
        await node.send(CANCEL.but(id="two"))
        delta = await watching
        assert (delta.since, [run.id for run in delta.runs]) == (seen.sequence, ["two"])

    async def test_a_quiet_agent_answers_with_an_empty_delta(self, node, monkeypatch):
        monkeypatch.setattr(wire, "POLL_SECONDS", 0.01)
        seen = await node.send(CANCEL)
        delta = await node.client.watch(HOST, 1, seen.session, seen.sequence)
        assert (delta.since, delta.sequence, delta.runs) == (seen.sequence, seen.sequence, ())

    async def test_another_session_gets_everything(self, node):
        seen = await node.send(CANCEL)
        whole = await node.client.watch(HOST, 1, "earlier", seen.sequence)
        assert (whole.since, len(whole.runs)) == (None, 1)

    def test_a_watcher_that_missed_forgotten_removals_gets_everything(self, monkeypatch):
        monkeypatch.setattr(inventory, "REMEMBERED_REMOVALS", 1)
        books = inventory.Inventory("node", "disk", MACHINE)
        for id in "abc":
            books.set_copy((NAMESPACE, id), CopyReport(id=id, namespace=NAMESPACE, state="Verified"))
        for id in "ab":
            books.set_copy((NAMESPACE, id), None)
        assert (books.report(3).since, [copy.id for copy in books.report(3).copies]) == (None, ["c"])
        assert (books.report(4).since, books.report(4).removed_copies) == (4, ((NAMESPACE, "b"),))


class TestFencing:
    async def test_a_watch_deposes_the_old_leader_also_across_a_restart(self, node):
        await node.client.watch(HOST, 7, None, None)
        with pytest.raises(Deposed):
            await node.send(start_run())
        with pytest.raises(Deposed):
            await node.restart()
        assert node.engine.processes == {}

    async def test_a_reinstall_may_begin_at_a_lower_epoch(self, node):
        await node.client.watch(HOST, 7, None, None)
        node.secrets = new_secrets()
        await node.restart()
        assert (await node.send(CANCEL)).runs

    async def test_a_command_for_an_earlier_agent_is_refused(self, node):
        late = node.envelope(start_run())
        await node.restart()
        with pytest.raises(AgentRefused, match="restarted"):
            await node.client.send(HOST, late)

    async def test_a_late_start_is_refused_even_after_the_run_is_forgotten(self, node):
        late = node.envelope(start_run())
        await node.send(CANCEL)
        await node.send(ForgetRun(namespace=NAMESPACE, id="one"))
        with pytest.raises(AgentRefused, match="late") as refusal:
            await node.client.send(HOST, late)
        assert not isinstance(refusal.value, Deposed)

    async def test_serials_are_compared_within_one_epoch_and_one_run_or_copy(self, node):
        await node.send(DeleteCopy(namespace=NAMESPACE, id="one"), serial=9)
        await node.send(CANCEL, serial=5)
        await node.send(CANCEL, serial=5)
        await node.send(ForgetRun(namespace=NAMESPACE, id="one"), epoch=2, serial=1)
        assert node.runs == {}

    async def test_an_id_that_is_not_a_name_is_refused(self, node):
        with pytest.raises(AgentRefused, match="pattern"):
            await node.send(CANCEL.but(id="a/b"))


class TestCertificates:
    async def test_an_agents_certificate_reads_no_report(self, node):
        with pytest.raises(AgentRefused, match="only the operator"):
            await first_report(node.agent.identity.client, node.agent.port)

    @pytest.mark.parametrize("has_certificate", [False, True])
    async def test_a_stranger_is_not_let_in(self, node, has_certificate):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if has_certificate:
            context = operator_context(new_secrets()[AUTHORITY_SECRET])
        context.load_verify_locations(cadata=node.secrets[AGENT_SECRET]["ca.crt"].decode())
        with pytest.raises(AgentUnreachable):
            await first_report(context, node.agent.port)

    async def test_a_new_authority_takes_over_without_a_restart(self, node):
        fresh = renew({AGENT_SECRET: node.secrets[AGENT_SECRET]}, datetime.now(UTC))
        node.agent.renew(AgentIdentity.load(fresh[AGENT_SECRET]))
        assert (
            await first_report(operator_context(fresh[AUTHORITY_SECRET]), node.agent.port)
        ).node == "node0"
        with pytest.raises(AgentRefused, match="only the operator"):  # on the connection that was kept
            await node.send(CANCEL)

    async def test_a_closed_port_is_unreachable(self):
        with pytest.raises(AgentUnreachable, match=HOST):
            await first_report(operator_context(new_secrets()[AUTHORITY_SECRET]), unused_port())
