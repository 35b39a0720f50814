"""Full disks, and errors of the object store. None of them excuses a loss."""

import signal

from tests.e2e.harness.cluster import control
from tests.soak.saboteur import Saboteur


def heal(world):
    for node in world.cluster.nodes:
        world.cluster.free_disk(node)
    world.store.start()
    world.store.signal(signal.SIGCONT)
    world.apply_keys()


class StorageFaults(Saboteur):
    def fill_disk(self):
        node, spare_mib = self._node(), self._random.choice([0, 0, 8, 40])
        with self._claimed(node), self._undone_by(self._cluster.free_disk, node):
            control("disk", node, "fill", str(spare_mib))
            self._hit(f"{node}, leaving {spare_mib} MiB")
            self._hold(2, 10)
            control("disk", node, "fill", str(spare_mib))  # whatever its agent has freed since
            self._hold(2, 15)

    def stop_store(self):
        with self._undone_by(self._world.store.start):
            self._world.store.stop()
            self._hit("so that it refuses connections")
            self._hold(2, 20)

    def freeze_store(self):
        with self._undone_by(self._world.store.signal, signal.SIGCONT):
            self._world.store.signal(signal.SIGSTOP)
            self._hit("so that it never answers")
            self._hold(2, 30)

    def refuse_keys(self):
        with self._undone_by(self._world.apply_keys):
            self._world.apply_keys(AWS_SECRET_ACCESS_KEY="not-the-key")
            self._hit("with a wrong key in the Secret")
            self._hold(2, 20)
