from shardwright.storage.base import Missing, Store

FILES = {}


class MemoryStore(Store):
    slow = True

    def read(self, path, limit=None):
        if path not in FILES:
            raise Missing(f"{path} does not exist")
        return FILES[path], self.etag(path)

    def etag(self, path):
        return str(len(FILES[path])) if path in FILES else None

    def children(self, folder):
        below = (path.removeprefix(f"{folder}/") for path in FILES if path.startswith(f"{folder}/"))
        return sorted({"".join(name.partition("/")[:2]) for name in below})


store = MemoryStore
