"""The stand-in agent's copies: fetching, checking and deleting them."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

from tests.sim.harness.truth import Copy
from unpin.api.agent import CopyReport, DeleteCopy, FetchCopy, Holding

CHUNKS = 3
CONNECT_WITHIN = 5
MOST_CACHED = 8


@dataclass(eq=False)
class Fetch:
    command: FetchCopy
    task: object = None
    done_bytes: int = 0
    failure: str = ""
    store_lacks_it: bool = False
    restorable: object = None  # the content, once all but its memory is here


class Copies:
    def __init__(self, agent):
        self._agent, self._world, self._machine = agent, agent.world, agent.machine
        self._held = agent.disk.copies
        self.fetches = {}
        self.in_memory = {}  # of handovers: the content, and when a peer last read it
        self._deleting = set()
        self._users = Counter()
        for address in self._held:
            self.publish(address)

    async def obey(self, command, address):
        if isinstance(command, DeleteCopy):
            await self._delete(command, address)
            return
        fetch = self.fetches.get(address)
        if fetch and not fetch.failure:
            if fetch.command.digest == command.digest and set(fetch.command.sources) <= set(command.sources):
                fetch.command = command
                return
            fetch.task.cancel()
        if address in self._held and self._held[address].state is Holding.VERIFIED:
            self.fetches.pop(address, None)
        else:
            fetch = self.fetches[address] = Fetch(command)
            fetch.task = self._agent.tasks.spawn(self._see_through(address, fetch))
        self.publish(address)

    @contextmanager
    def in_use(self, address):
        self._users[address] += 1
        try:
            yield
        finally:
            self._users[address] -= 1
            self._agent.progress.fire()

    def read(self, address, digest=None):
        """A copy's content, if it passes its check."""
        copy = self._held.get(address)
        if not copy or copy.state is not Holding.VERIFIED or address in self._deleting:
            return None
        if copy.rotten:
            copy.state = Holding.DAMAGED
            self._world.model.damage_found(self._machine, address)
            self.publish(address)
        return copy.content if copy.good and digest in (None, copy.content.digest) else None

    def arriving(self, address, digest):
        """The content of a copy that an actor can be restored from before it is whole."""
        content = self.fetches[address].restorable if address in self.fetches else None
        return content if content and content.digest == digest else None

    def put(self, address, content):
        self._agent.drafts.drop_those_before(content)
        self._held[address] = Copy(content)
        self._world.model.copy_made(self._machine, address, content)
        self.publish(address)

    def hold_in_memory(self, address, content):
        if content:
            self.in_memory[address] = content, self._world.now
        else:
            self.in_memory.pop(address, None)
        self.publish(address)

    def touch(self, address):
        if address in self.in_memory:
            self.in_memory[address] = self.in_memory[address][0], self._world.now

    def serve(self, address, digest):
        if address in self.in_memory and (content := self.in_memory[address][0]).digest == digest:
            self.touch(address)
            return content
        return self.read(address, digest)

    def trim_cache(self, keep=0):
        cached = [address for address, copy in self._held.items() if copy.state is Holding.CACHED]
        for address in cached[: max(0, len(cached) - keep)]:
            del self._held[address]
            self.publish(address)

    async def _delete(self, command, address):
        self._deleting.add(address)
        self.in_memory.pop(address, None)
        if fetch := self.fetches.pop(address, None):
            fetch.task.cancel()
        self._agent.jobs.cancel(address)
        self.publish(address)
        await self._agent.progress.until(lambda: not self._users[address])
        if copy := self._held.pop(address, None):
            self._world.model.copy_deleted(self._machine, address, copy)
            if command.keep_cached and copy.state in (Holding.VERIFIED, Holding.CACHED):
                self._held[address] = Copy(copy.content, Holding.CACHED, copy.rotten)
                self.trim_cache(MOST_CACHED)
        self._deleting.remove(address)
        self.publish(address)

    async def _see_through(self, address, fetch):
        await self._world.clock.sleep(0.005)
        await self._agent.progress.until(lambda: not self._users[address])
        content, tried = None, []
        room = address in self._held or self._agent.disk.takes(fetch.command.size_bytes, fetch.command.vital)
        for source in fetch.command.sources[:1]:  # for the manifest, before the disk is touched
            if peer := self._world.agents.get(source.rpartition(":")[0]):
                peer.copies.touch(address)
        while room and not content and (left := [s for s in fetch.command.sources if s not in tried]):
            tried.append(left[0])
            content = await self._from_peer(address, fetch, left[0].rpartition(":")[0])
        fetch.restorable = None
        if room and not content and (access := fetch.command.store):
            stored = self._world.store.whole(address) and self._world.model.safety.contents.get(address)
            if stored and self._is_large(stored):
                fetch.restorable = stored
                self.publish(address)
            content, fetch.store_lacks_it = await self._world.store.download(self._machine, access, address)
        if content and content.digest == fetch.command.digest:
            del self.fetches[address]
            self.put(address, content)
        else:
            fetch.restorable = None
            fetch.failure = "no source has it" if room else "the disk is above its high watermark"
            self._world.say(self._machine.name, "cannot fetch", address[1], fetch.failure)
            self.publish(address)

    async def _from_peer(self, address, fetch, host):
        peer, clock = self._world.agents.get(host), self._world.clock
        for chunk in range(1, CHUNKS + 1):
            if not (peer and peer.machine.agent is peer and peer.machine.online and self._machine.online):
                await clock.sleep(CONNECT_WITHIN)
                return None
            if not (content := peer.copies.serve(address, fetch.command.digest)):
                return None
            if self._is_large(content) and not fetch.restorable:
                await clock.sleep(0.05)
                fetch.restorable = content
                self.publish(address)
            share = self._agent.drafts.lacking(content) / CHUNKS
            seconds = share / min(self._machine.bandwidth, peer.machine.bandwidth)
            await clock.sleep(seconds)
            self._world.sent[peer.machine.name] += share
            fetch.done_bytes = content.size * chunk // CHUNKS
            if seconds >= 1:
                self.publish(address)
        return content

    def _is_large(self, content):
        return content.origin and 0 < self._world.lazy_from <= content.size

    def publish(self, address):
        named = {"namespace": address[0], "id": address[1]}
        if address in self._deleting:
            report = None
        elif fetch := self.fetches.get(address):
            report = CopyReport(
                state=Holding.FAILED if fetch.failure else Holding.TRANSFERRING,
                digest=fetch.command.digest,
                size_bytes=fetch.command.size_bytes,
                done_bytes=fetch.done_bytes,
                message=fetch.failure,
                store_lacks_it=fetch.store_lacks_it,
                is_restorable=bool(fetch.restorable),
                **named,
            )
        elif address in self.in_memory:
            content = self.in_memory[address][0]
            facts = {"digest": content.digest, "size_bytes": content.size, "origin": content.origin}
            report = CopyReport(state=Holding.IN_MEMORY, **facts, **named)
        elif copy := self._held.get(address):
            report = CopyReport(
                state=copy.state,
                digest=copy.content.digest,
                size_bytes=copy.content.size,
                path=f"/var/lib/unpin/{address[0]}/{address[1]}",
                origin=copy.content.origin,
                message="a page differs" if copy.state is Holding.DAMAGED else "",
                **named,
            )
        else:
            report = None
        self._agent.publish("copies", address, report)
