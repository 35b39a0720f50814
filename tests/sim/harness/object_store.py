"""An object store. A snapshot in it is partial until its last write."""

PARTIAL = "partial"


class ObjectStore:
    def __init__(self, world):
        self._world = world
        self.objects = {}  # by (url, namespace, id): a Content, or PARTIAL
        self.refuses = set()  # of PUT, GET, DELETE and Secret
        self.upload_seconds = 1.0

    def whole(self, address):
        return any(key[1:] == address and value is not PARTIAL for key, value in self.objects.items())

    async def _request(self, machine, method, seconds=0.05):
        await self._world.clock.sleep(seconds)
        return machine.online and method not in self.refuses

    async def upload(self, machine, access, address, content):
        key = access.url, *address
        if not await self._request(machine, "PUT"):
            return "503 Slow Down"
        if self.objects.setdefault(key, PARTIAL) is PARTIAL:
            if not await self._request(machine, "PUT", self.upload_seconds):
                return "503 Slow Down"
            self.objects[key] = content
        return None

    async def download(self, machine, access, address):
        """The content, and whether the store said that it has none."""
        if not await self._request(machine, "GET", 1):
            return None, False
        content = self.objects.get((access.url, *address), PARTIAL)
        return (None, True) if content is PARTIAL else (content, False)

    async def purge(self, machine, access, address):
        if not await self._request(machine, "DELETE"):
            return "403 Access Denied"
        if self.objects.pop((access.url, *address), PARTIAL) is not PARTIAL:
            self._world.model.purged(address)
        return None
