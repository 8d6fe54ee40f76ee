from shardwright import storage
from shardwright.manifest.rows import Row
from shardwright.sources.table import Layout, Table


def _recognises(source, recipe):
    return source.is_folder and storage.exists(f"{source.location}/INDEX")


def _read(source, recipe, scratch):
    lines = storage.read(f"{source.location}/INDEX").decode().split()
    rows = (Row(line, {"path": line, "label": line[0]}) for line in lines)
    return Table(["path", "label"], rows, source.location)


LAYOUT = Layout(_recognises, _read)
