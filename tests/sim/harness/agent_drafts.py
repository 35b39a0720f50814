"""The stand-in agent's drafts. A draft shortens the transfer of a later state of the same run, and nothing else."""

from tests.sim.harness.truth import Copy
from unpin.api.agent import DRAFT_IDLE_SECONDS, Holding, RunState, TakeDraft

CHUNKS = 20
CONNECT_WITHIN = 5
READ_RATE = 1e9  # bytes a second


class Drafts:
    def __init__(self, agent):
        self._agent, self._world, self._machine = agent, agent.world, agent.machine
        self._held = agent.disk.copies
        self._used_at = {}
        for address in self._addresses():
            self._agent.tasks.spawn(self._expire(address))

    async def make(self, command, address, tell):
        """Returns why it failed. `tell` changes the job's report."""
        if isinstance(command, TakeDraft):
            content = await self._take(command, address, tell)
        else:
            content = await self._fetch(command, address, tell)
        if not content or self._world.faults.strikes("draft fails"):
            return "the draft broke off"
        if not self._agent.disk.takes(content.size, vital=False):
            return "the disk is above its high watermark"
        self.drop_those_before(content)
        self._held[address] = Copy(content, Holding.CACHED)
        self._agent.copies.publish(address)
        self._agent.tasks.spawn(self._expire(address))
        tell(digest=content.digest)
        return None

    def lacking(self, content):
        """The bytes of a state that this node's drafts do not have."""
        drafts = (self._held[address].content for address in self._addresses())
        ages = [abs(content.read_at - draft.read_at) for draft in drafts if draft.run == content.run]
        return min([content.size, *(int(age * self._world.write_rate) for age in ages)])

    def drop_those_before(self, content):
        for address in self._addresses():
            if self._held[address].content.run == content.run:
                self._drop(address)

    def serve(self, address, digest):
        self._used_at[address] = self._world.now
        copy = self._held.get(address)
        return copy.content if copy and copy.content.digest == digest else None

    async def _take(self, command, address, tell):
        if address in self._held:
            return self._held[address].content
        record = self._agent.disk.runs.get((command.namespace, command.run))
        if not record or record.report.state is not RunState.RUNNING:
            return None
        content = record.process.capture(command.id, is_draft=True)
        await self._world.clock.sleep(content.size / READ_RATE)
        tell(new_bytes=self.lacking(content))
        return content if record.report.state is RunState.RUNNING else None

    async def _fetch(self, command, address, tell):
        peer, clock = self._world.agents.get(command.source.rpartition(":")[0]), self._world.clock
        new_bytes, told_at = None, self._world.now
        for chunk in range(1, CHUNKS + 1):
            if not (peer and peer.machine.agent is peer and peer.machine.online and self._machine.online):
                await clock.sleep(CONNECT_WITHIN)
                return None
            if not (content := peer.drafts.serve(address, command.digest)):
                return None
            if new_bytes is None:
                tell(new_bytes=(new_bytes := self.lacking(content)))
            await clock.sleep(new_bytes / CHUNKS / min(self._machine.bandwidth, peer.machine.bandwidth))
            self._world.sent[peer.machine.name] += new_bytes / CHUNKS
            if chunk == CHUNKS or self._world.now >= told_at + 1:
                told_at = self._world.now
                tell(done_bytes=new_bytes * chunk // CHUNKS)
        return content

    async def _expire(self, address):
        self._used_at[address] = self._world.now
        while (left := self._used_at[address] + DRAFT_IDLE_SECONDS - self._world.now) > 1e-3:
            await self._world.clock.sleep(left)
        self._drop(address)

    def _drop(self, address):
        self._held.pop(address, None)
        self._agent.copies.publish(address)

    def _addresses(self):
        return [address for address, copy in self._held.items() if copy.content.is_draft]
